//! What Kafka's controller sends. Every write is fenced by a check of the controller's epoch.

use proto::write::{Create, Write};

use super::phase_timer::PhaseTimer;
use super::requests::{call_all, create, multi};
use crate::bench::measurements::TimedOperation;
use crate::bench::plan::connect;
use crate::client::{Error, ZkClient, ZkRequest};

/// Kafka's default for `zookeeper.max.in.flight.requests`.
const IN_FLIGHT: usize = 10;
const PARTITIONS_PER_TOPIC: u64 = 100;
/// The loss of one broker affects one partition in so many.
const BROKERS: usize = 10;
const FOLLOWER_READS: usize = 3;
const STATE: &[u8] = br#"{"controller_epoch":1,"leader":1,"version":1,"leader_epoch":0,"isr":[1,2,3]}"#;

struct Topic {
    path: String,
    /// All its znodes, parents first.
    znodes: Vec<String>,
    states: Vec<String>,
}

impl Topic {
    fn new(path: String, partitions: u64) -> Self {
        let mut znodes = vec![path.clone(), format!("{path}/partitions")];
        znodes.extend((0..partitions).map(|number| format!("{path}/partitions/{number}")));
        let states: Vec<_> = znodes[2..].iter().map(|partition| format!("{partition}/state")).collect();
        znodes.extend_from_slice(&states);
        Self { path, znodes, states }
    }
}

struct Controller<'a> {
    client: &'a mut ZkClient,
    controller_path: String,
    epoch_path: String,
    epoch: i32,
    topics: Vec<Topic>,
    /// The version of every partition state that a broker's loss affects.
    state_version: i32,
}

pub(super) fn play(timer: &mut PhaseTimer<'_>, client: &mut ZkClient) -> Result<(), Error> {
    let plan = timer.run.plan;
    let root = timer.run.keyspace.root();
    let controller_path = format!("{root}/controller");
    let epoch_path = format!("{root}/controller_epoch");
    client.create(&epoch_path, b"")?;
    let mut controller =
        Controller { client, controller_path, epoch_path, epoch: 0, topics: Vec::new(), state_version: 0 };
    controller.become_controller()?;
    let firsts = (0..plan.partitions).step_by(PARTITIONS_PER_TOPIC as usize);
    for first in firsts.take_while(|_| !timer.run.is_stopped()) {
        let topic = Topic::new(format!("{root}/{first}"), PARTITIONS_PER_TOPIC.min(plan.partitions - first));
        controller.add(&topic)?;
        controller.topics.push(topic);
    }
    let new_topic = Topic::new(format!("{root}/new"), PARTITIONS_PER_TOPIC);
    timer.repeat(|timer, number| {
        timer.time(TimedOperation::NewTopic, || controller.add(&new_topic))?;
        call_all(controller.client, IN_FLIGHT, new_topic.znodes.iter().rev().map(ZkRequest::delete))?;
        timer.time(TimedOperation::BrokerLost, || controller.replace_broker())?;
        std::mem::replace(controller.client, connect(plan, number + 1)?).close()?;
        timer.time(TimedOperation::NewController, || controller.take_over())
    })
}

fn fenced<'a>(epoch_path: &'a str, epoch: i32, write: Write<'a>) -> ZkRequest<'a> {
    multi([Write::Check { path: epoch_path.into(), version: epoch }, write])
}

fn read(path: &str) -> ZkRequest<'_> {
    ZkRequest::GetData { path, watch: false }
}

impl Controller<'_> {
    fn become_controller(&mut self) -> Result<(), Error> {
        let ephemeral = create(&self.controller_path, b"", Create::EPHEMERAL);
        let raise = Write::SetData { path: (&self.epoch_path).into(), data: None, version: self.epoch };
        self.epoch += 1;
        call_all(self.client, 1, [multi([ephemeral, raise])])
    }

    fn add(&mut self, topic: &Topic) -> Result<(), Error> {
        let creates = topic.znodes.iter().map(|path| create(path, STATE, 0));
        call_all(self.client, IN_FLIGHT, creates.map(|write| fenced(&self.epoch_path, self.epoch, write)))?;
        let reads = topic.states.iter().flat_map(|path| std::iter::repeat_n(read(path), FOLLOWER_READS));
        call_all(self.client, IN_FLIGHT, reads)
    }

    fn replace_broker(&mut self) -> Result<(), Error> {
        let affected = self.topics.iter().flat_map(|topic| &topic.states).step_by(BROKERS);
        call_all(self.client, IN_FLIGHT, affected.clone().map(|path| read(path)))?;
        let version = self.state_version;
        self.state_version += 1;
        let updates = affected.map(|path| Write::SetData { path: path.into(), data: Some(STATE), version });
        call_all(self.client, IN_FLIGHT, updates.map(|write| fenced(&self.epoch_path, self.epoch, write)))
    }

    fn take_over(&mut self) -> Result<(), Error> {
        self.become_controller()?;
        let watches = self.topics.iter().map(|topic| ZkRequest::GetData { path: &topic.path, watch: true });
        let states = self.topics.iter().flat_map(|topic| &topic.states).map(|path| read(path));
        call_all(self.client, IN_FLIGHT, watches.chain(states))?;
        self.replace_broker()
    }
}
