//! Records the time of the build, which `srvr` shows.

use std::time::SystemTime;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=crates");
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    let fixed = std::env::var("SOURCE_DATE_EPOCH").ok();
    let seconds = fixed.and_then(|text| text.parse().ok()).unwrap_or_else(|| {
        let now = SystemTime::UNIX_EPOCH.elapsed();
        now.unwrap_or_default().as_secs()
    });
    println!("cargo::rustc-env=RINGKEEPER_BUILT_AT={seconds}");
}
