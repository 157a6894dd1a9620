//! Starting a server's threads, and stopping the process.

mod budgets;
mod client_ports;
mod exit;
mod http_listeners;
mod log_setup;
mod reload;
mod settings;
mod systemd;

use std::io::Write as _;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use storage::StorageError;

use self::budgets::Budgets;
use self::client_ports::ClientPorts;
use self::exit::{ServerExit, ServerFailure};
use self::http_listeners::HttpListeners;
use self::reload::{ReloadTargets, Reloader};
use crate::config::Config;
use crate::disk::RealDisk;
use crate::host::cpu_layout::CpuLayout;
use crate::host::descriptors::DescriptorBudget;
use crate::host::huge_pages::HugePages;
use crate::host::io_driver::{DriverChoice, IoDrivers};
use crate::host::numa::NumaNode;
use crate::host::preflight::{Preflight, preflight};
use crate::host::{memory, memory_release};
use crate::logging::audit::AuditLog;
use crate::runtime::{bus, client_io, sequencer_io};
use crate::{admin, doctor, spare_descriptors};

/// How long the banner may hold up a stop.
const BANNER_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until a signal or a failure ends the process.
pub fn run(zoo_cfg: Option<&Path>, flags: &[String], huge_pages: HugePages) -> ! {
    log_setup::exit_on_panic();
    match serve(zoo_cfg, flags, huge_pages) {
        Ok(()) => log_setup::exit(ServerExit::Clean as u8, None),
        Err(ServerFailure { exit, reason }) => log_setup::exit(exit as u8, Some(&reason)),
    }
}

fn serve(zoo_cfg: Option<&Path>, flags: &[String], huge_pages: HugePages) -> Result<(), ServerFailure> {
    let mut config = Config::load(zoo_cfg, flags)?;
    let Preflight { layout, mut drivers, descriptors } = preflight(&config)?;
    let budgets = Budgets { memory: memory::usable_bytes() };
    budgets.apply(&mut config);
    warn_of_max_connections(&mut config, descriptors.clients);
    spare_descriptors::replenish()?;
    layout.move_to_spare_cores()?;
    memory_release::start()?;
    let on_hangup = Arc::new(OnceLock::new());
    let (logs, audit) = log_setup::start(&config, budgets.audit_queue_bytes(), on_hangup.clone())?;
    config.warnings.iter().chain(&config.tls.warnings()).for_each(|warning| tracing::warn!("{warning}"));
    let running = watch_signals()?;

    let (client_ports, listeners) = ClientPorts::bind(&config)?;
    let mut banner = banner(&config, &listeners, &layout, budgets.memory, descriptors.clients)?;
    let open = || layout.on_all_cores(|| storage::open(Arc::new(RealDisk), config.storage.clone()));
    let (store, recovered) = huge_pages.allow_during(open)??.map_err(storage_failure)?;
    let (http_ports, socket_file) = HttpListeners::bind(&config)?;
    let (sequencer_end, shard_ends) = bus::connect(layout.shards.len())?;
    let shards =
        start_shards(&config, listeners, shard_ends, &layout, drivers.shards, descriptors, audit.clone())?;
    let client_ports = client_ports.follow(&config, shards.rebinds)?;
    let (handle, sequencer) = sequencer_io::spawn(
        settings::sequencer(&config, &layout, budgets, &client_ports, descriptors),
        store,
        recovered,
        sequencer_end,
        &mut drivers.sequencer,
    )?;
    let drivers = IoDrivers { sequencer: drivers.sequencer, shards: shards.drivers };
    drivers.fallback().inspect(|fallback| tracing::warn!("{fallback}"));
    banner += &format!("  I/O driver    {drivers}\n");
    let is_standalone = config.ensemble.is_none();
    let admin_settings = settings::admin(&config, &client_ports, http_ports.admin_port(&config));
    let handle = running.get_or_init(|| handle);
    let targets = ReloadTargets {
        shards: shards.inspector.clone(),
        acceptor: shards.acceptor_settings,
        sequencer: handle.clone(),
        admin: admin_settings.live.clone(),
        logs,
    };
    let reloader = Mutex::new(Reloader::new(zoo_cfg.map(Path::to_owned), flags.to_vec(), &config, targets));
    let reload = on_hangup
        .get_or_init(|| Arc::new(move || reloader.lock().expect("a panic ends the process").reload()));
    let live = admin_settings.live.clone();
    let advice = Box::new(move || {
        let purge_interval = live.lock().expect("a panic ends the process").purge_interval;
        serde_json::json!(doctor::advice(&config, purge_interval, &layout.hot_cores()))
    });
    let monitor = admin::Monitor::new(
        admin_settings,
        shards.inspector.clone(),
        handle.clone(),
        audit.clone(),
        advice,
        reload.clone(),
    )?;
    let monitor = Arc::new(monitor);
    banner += &http_ports.serve(&monitor, descriptors)?;
    admin::answer_members(monitor.clone())?;
    admin::watch_alarms(monitor.clone())?;
    admin::rules::report_kicks(monitor.clone(), shards.kicked)?;
    admin::serve_four_letter_words(monitor, shards.words, descriptors.words)?;
    systemd::await_start(handle, &shards.inspector, is_standalone);
    systemd::report_ready();
    print_banner(banner);

    let outcome = sequencer.join().expect("a panic ends the process");
    drop(socket_file);
    if let Some(audit) = audit {
        shards.inspector.catch_up();
        audit.stop();
    }
    outcome.map_err(sequencer_failure)?;
    tracing::info!("stopped");
    Ok(())
}

/// A server whose standard output is closed or full still serves, and still stops.
fn print_banner(banner: String) {
    let (done, printed) = crossbeam_channel::bounded(1);
    let print = move || drop(done.send(io::stdout().write_all(banner.as_bytes())));
    if thread::Builder::new().name("banner".into()).spawn(print).is_ok() {
        let _ = printed.recv_timeout(BANNER_TIMEOUT);
    }
}

fn warn_of_max_connections(config: &mut Config, max_clients: usize) {
    let limit = config.clients.max_connections;
    if limit > max_clients {
        let warning =
            format!("maxCnxns={limit} is more than the limit on open files allows; using {max_clients}");
        config.warnings.push(warning);
    }
}

fn sequencer_failure(error: anyhow::Error) -> ServerFailure {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::AddrInUse) => ServerFailure::new(ServerExit::PeerPortTaken, format!("{error:#}")),
        _ => ServerFailure::unexpected(error),
    }
}

fn storage_failure(error: StorageError) -> ServerFailure {
    match error {
        StorageError::Io { .. }
        | StorageError::InUse(_)
        | StorageError::MissingDirectory(_)
        | StorageError::LogDirChanged { .. }
        | StorageError::Misplaced(_) => ServerFailure::new(ServerExit::UnusableDirectory, error.to_string()),
        _ => ServerFailure::unexpected(error),
    }
}

/// Returns a slot for the sequencer's handle. Until the slot is filled, a signal ends the process at
/// once, which is safe at any point of recovery.
fn watch_signals() -> io::Result<Arc<OnceLock<sequencer_io::Handle>>> {
    // Catching SIGXFSZ turns a silent death into a failed write, with its reason.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGXFSZ])?;
    let running = Arc::new(OnceLock::<sequencer_io::Handle>::new());
    let sequencer = running.clone();
    let watch = move || {
        let mut requests = signals.forever().filter(|&signal| signal != SIGXFSZ);
        requests.next();
        tracing::info!("stopping; a second signal ends the process at once");
        systemd::report_stopping();
        if let Some(sequencer) = sequencer.get() {
            sequencer.stop();
            requests.next();
        }
        log_setup::exit(ServerExit::Clean as u8, None);
    };
    thread::Builder::new().name("signals".into()).spawn(watch)?;
    Ok(running)
}

fn start_shards(
    config: &Config,
    listeners: Vec<client_io::Listener>,
    ends: Vec<bus::ShardEnd>,
    layout: &CpuLayout,
    drivers: Vec<DriverChoice>,
    descriptors: DescriptorBudget,
    audit: Option<AuditLog>,
) -> Result<client_io::Running, ServerFailure> {
    let shard_config = shard::ShardConfig {
        settings: config.clients.clone(),
        policy: config.policy.clone(),
        sasl: config.sasl.clients.clone().map(|server| Arc::new(client_io::ClientSasl(server)) as _),
        is_audited: audit.is_some(),
        clock: Some(crate::host::clock::precise),
        client_places: shard::ClientPlaces::new(descriptors.clients),
        accounts: shard::SharedAccounts::default(),
    };
    let placement = |(((bus, &core), node), driver)| client_io::ShardPlacement {
        bus,
        core,
        node,
        spin: client_io::SpinLengths {
            after_any_work: core.map_or(Duration::ZERO, |_| config.spin),
            for_commit: layout.commit_spin,
            for_request: layout.request_spin,
        },
        driver,
    };
    let nodes = NumaNode::of_shards(layout, memory::usable_bytes());
    let placements = ends.into_iter().zip(&layout.shards).zip(nodes).zip(drivers).map(placement).collect();
    let max_sockets = descriptors.clients + descriptors.words;
    client_io::spawn(&shard_config, audit, listeners, max_sockets, placements, config.balances_shards)
        .map_err(ServerFailure::unexpected)
}

fn banner(
    config: &Config,
    listeners: &[client_io::Listener],
    layout: &CpuLayout,
    memory: u64,
    max_clients: usize,
) -> io::Result<String> {
    let role = match &config.ensemble {
        Some(ensemble) => format!("server {} of {}", ensemble.id, ensemble.membership.members().len()),
        None => "standalone".to_owned(),
    };
    let mut lines = vec![format!("ringkeeper {}, {role}", env!("CARGO_PKG_VERSION"))];
    for listener in listeners {
        let Some(socket) = &listener.socket else { continue };
        let tls =
            listener.tls.as_ref().map_or("", |tls| if tls.allows_plain { ", plain or TLS" } else { ", TLS" });
        lines.push(format!("  listening on  {}{tls}", socket.local_addr()?));
    }
    let ports = listeners.iter().flat_map(|listener| &listener.socket).count();
    let configured = Some(config.clients.max_connections * ports).filter(|&limit| limit > 0);
    lines.push(format!("  connections   up to {}", max_clients.min(configured.unwrap_or(max_clients))));
    let buffers = config.clients.buffer_budget;
    lines.push(format!(
        "  memory        {} MiB, with {} MiB for clients' buffers",
        memory >> 20,
        buffers >> 20
    ));
    lines.push(format!("  snapshots in  {:?}", std::path::absolute(&config.storage.data_dir)?));
    lines.push(format!("  log in        {:?}", std::path::absolute(&config.storage.log_dir)?));
    lines.push(layout.to_string());
    Ok(lines.join("\n"))
}
