//! Takes the steps of a change until it is done. Each step is chosen from what the ensemble says then,
//! so a change of leader, another operator or an earlier attempt does no harm.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, anyhow, bail};
use proto::ErrorCode;
use proto::membership::Member;
use proto::write::{ANY_VERSION, Write};

use super::roster::{MemberState, Roster, STALLED_AFTER};
use super::steps::{ENABLE_RECONFIG, MemberChange, Step};
use crate::client::{Error, Login, ZkClient, ZkRequest};
use crate::tools::admin_client::http::AdminClient;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a member answers from the reports that it last gathered.
const REPORT_AGE_MAX: Duration = Duration::from_millis(300);
/// Long enough for an election, and for a member that has just changed its role.
const RECOVERY_TIME: Duration = Duration::from_secs(5);

pub struct ChangeOptions<'a> {
    pub admin: &'a AdminClient,
    pub login: &'a Login,
    pub timeout: Duration,
    /// Whether to wait for a server that is not in sync.
    pub waits: bool,
    pub is_dry_run: bool,
}

#[derive(serde::Serialize)]
pub struct ChangeReport {
    /// Whether the membership is another than before.
    changed: bool,
    outcome: String,
    #[serde(flatten)]
    roster: Roster,
}

struct Changer<'a> {
    options: &'a ChangeOptions<'a>,
    change: MemberChange,
    /// The server that has been removed in order to add it as a voter.
    rejoining: Option<Member>,
    /// What was last said to be awaited.
    awaited: String,
}

pub fn change(change: MemberChange, options: &ChangeOptions<'_>) -> Result<ChangeReport> {
    let first = Roster::ask(options.admin, options.login)?;
    let mut changer = Changer { options, change, rejoining: None, awaited: String::new() };
    let (roster, outcome) = changer.run()?;
    Ok(ChangeReport { changed: !roster.membership.has_same_members(&first.membership), outcome, roster })
}

impl Changer<'_> {
    fn run(&mut self) -> Result<(Roster, String)> {
        let deadline = Instant::now() + self.options.timeout;
        let mut has_begun = false;
        let mut unsafe_since = None;
        loop {
            let (roster, step) = self.next_step()?;
            unsafe_since = matches!(step, Step::Unsafe(_)).then(|| unsafe_since.unwrap_or_else(Instant::now));
            let obstacle = match step {
                Step::Done => return Ok(self.outcome(roster)),
                Step::Wait(reason) if self.options.is_dry_run || !self.options.waits => {
                    return Ok((roster, format!("Not waiting: {reason}.")));
                }
                Step::Wait(reason) => {
                    has_begun = true;
                    self.announce_wait(&reason, &roster);
                    reason
                }
                // Once a change is under way, an election or a change of role is to be expected.
                Step::Unsafe(reason) if has_begun && roster.leader.is_none() => reason,
                Step::Unsafe(reason) if unsafe_since.is_some_and(|since| since.elapsed() > RECOVERY_TIME) => {
                    bail!("refused: {reason}")
                }
                Step::Unsafe(reason) => reason,
                step => match self.confirm(&step)? {
                    Some(session) if self.options.is_dry_run => {
                        _ = session.close();
                        return Ok((roster, format!("The quorum allows this: {step}. Nothing was changed.")));
                    }
                    Some(session) => {
                        has_begun = true;
                        match self.take(&step, &roster, session)? {
                            None => continue,
                            Some(obstacle) => obstacle,
                        }
                    }
                    None => "the ensemble keeps changing, or takes no writes".into(),
                },
            };
            if Instant::now() > deadline {
                bail!("not done after {:?}: {obstacle}. {}", self.options.timeout, self.how_to_go_on());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn next_step(&self) -> Result<(Roster, Step)> {
        let id = self.change.id();
        let roster = Roster::ask_with(self.options.admin, self.options.login, self.rejoining.as_ref())?;
        let is_between = self.rejoining.is_some() && roster.membership.member(id).is_none();
        let step = match &self.change {
            _ if is_between && !roster.state(id).acknowledges() => {
                Step::Wait(format!("server {id} has stopped observing, and does not follow yet"))
            }
            change => change.next_step(&roster)?,
        };
        Ok((roster, step))
    }

    /// A frozen follower looks well until it owes an ACK. So this makes a txn that changes nothing, and
    /// looks again. Gives a session if the step still stands.
    fn confirm(&self, step: &Step) -> Result<Option<ZkClient>> {
        let mut session = match self.options.admin.session() {
            Ok(session) => session,
            Err(error) if AdminClient::is_denial(&error) => return Err(error),
            Err(_) => return Ok(None),
        };
        let check = Write::Check { path: "/".into(), version: ANY_VERSION };
        if session.call(&ZkRequest::Write(Write::Multi(vec![check])), |_| Ok(())).is_err() {
            return Ok(None);
        }
        // An observer changes no quorum, and that txn has shown that there is one.
        if matches!(step, Step::Join(member) if !member.is_voter()) {
            return Ok(Some(session));
        }
        // Only the second look is sure to bring a report that the leader made after the first pause.
        for pause in [STALLED_AFTER + REPORT_AGE_MAX, REPORT_AGE_MAX] {
            thread::sleep(pause);
            if self.next_step()?.1 != *step {
                _ = session.close();
                return Ok(None);
            }
        }
        Ok(Some(session))
    }

    /// Gives the obstacle, if the step is to be tried again.
    fn take(&mut self, step: &Step, roster: &Roster, mut session: ZkClient) -> Result<Option<String>> {
        let request = step.request(&roster.membership).expect("the step is a reconfig");
        eprintln!("{step}");
        if let Step::Rejoin(member) = step {
            self.change = MemberChange::Add(member.clone());
            self.rejoining = Some(member.clone());
        }
        let outcome = session.call(&ZkRequest::Write(Write::Reconfig(request)), |_| Ok(()));
        if matches!(outcome, Ok(()) | Err(Error::Refused(_))) {
            _ = session.close();
        }
        Ok(match outcome {
            Ok(()) => None,
            Err(Error::Refused(ErrorCode::ReconfigDisabled)) => bail!("on the leader, {ENABLE_RECONFIG}"),
            Err(Error::Refused(code @ (ErrorCode::BadArguments | ErrorCode::Unimplemented))) => {
                return Err(explain_refusal(code, step));
            }
            Err(Error::Refused(ErrorCode::NewConfigNoQuorum)) => {
                Some("the leader finds too few of the new voters in sync".into())
            }
            Err(error) => Some(error.to_string()),
        })
    }

    fn announce_wait(&mut self, reason: &str, roster: &Roster) {
        if reason == self.awaited {
            return;
        }
        eprintln!("waiting: {reason}");
        let id = self.change.id();
        let is_new = !roster.membership.is_voter(id) && self.rejoining.is_none();
        if self.awaited.is_empty() && is_new && roster.state(id) == MemberState::Absent {
            eprintln!("If it is not running, start it with its myid, reconfigEnabled=true and these lines:");
            roster.membership.members().for_each(|member| eprintln!("  server.{}={member}", member.id));
        }
        self.awaited = reason.into();
    }

    fn how_to_go_on(&self) -> String {
        match &self.rejoining {
            Some(member) => format!("To go on, run `ringkeeper member add 'server.{}={member}'`", member.id),
            None => "Run the same command again to go on".into(),
        }
    }

    fn outcome(&self, roster: Roster) -> (Roster, String) {
        let id = self.change.id();
        let outcome = match roster.membership.member(id) {
            None => format!("Server {id} is not a member. Stop it if it still runs."),
            Some(member) if member.is_voter() => format!("Server {id} is a voter, and in sync."),
            Some(_) => {
                format!(
                    "Server {id} is an observer, and in sync. `ringkeeper member promote {id}` gives it a vote."
                )
            }
        };
        (roster, outcome)
    }
}

fn explain_refusal(code: ErrorCode, step: &Step) -> anyhow::Error {
    match (code, step) {
        (ErrorCode::Unimplemented, _) => {
            anyhow!(
                "the ensemble takes no reconfig during a migration from ZooKeeper 3.4; see `ringkeeper finish-migration`"
            )
        }
        (_, Step::Leave(_)) => {
            anyhow!(
                "the leader refuses to go below two voters; that needs standaloneEnabled=false on every member"
            )
        }
        _ => anyhow!(
            "the leader refuses the line; several addresses need multiAddress.enabled=true on every member"
        ),
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Join(member) if member.is_voter() => write!(f, "making server {} a voter", member.id),
            Self::Join(member) => write!(f, "adding server {} as an observer", member.id),
            Self::Leave(id) => write!(f, "removing server {id}"),
            Self::Rejoin(member) => {
                write!(
                    f,
                    "removing the observer {}, to add it again as a voter that the quorum needs",
                    member.id
                )
            }
            Self::Wait(reason) | Self::Unsafe(reason) => f.write_str(reason),
            Self::Done => f.write_str("done"),
        }
    }
}

impl fmt::Display for ChangeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.roster, self.outcome)
    }
}
