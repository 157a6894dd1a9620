//! What Kafka's controller sends. Every write is fenced by a check of the controller's epoch.

use proto::write::{Create, Write};

use super::{Timer, call_all, create, multi};
use crate::bench::connect;
use crate::bench::tally::Operation;
use crate::client::{Client, Error, Request};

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
    client: &'a mut Client,
    seat_path: String,
    epoch_path: String,
    epoch: i32,
    topics: Vec<Topic>,
    /// That of every state which a broker's loss affects.
    state_version: i32,
}

pub(super) fn play(timer: &mut Timer<'_>, client: &mut Client) -> Result<(), Error> {
    let (plan, root) = (timer.run.plan, timer.run.keyspace.root());
    let (seat_path, epoch_path) = (format!("{root}/controller"), format!("{root}/controller_epoch"));
    client.create(&epoch_path, b"")?;
    let mut controller =
        Controller { client, seat_path, epoch_path, epoch: 0, topics: Vec::new(), state_version: 0 };
    controller.take_seat()?;
    let firsts = (0..plan.partitions).step_by(PARTITIONS_PER_TOPIC as usize);
    for first in firsts.take_while(|_| !timer.run.is_stopped()) {
        let topic = Topic::new(format!("{root}/{first}"), PARTITIONS_PER_TOPIC.min(plan.partitions - first));
        controller.add(&topic)?;
        controller.topics.push(topic);
    }
    let newcomer = Topic::new(format!("{root}/new"), PARTITIONS_PER_TOPIC);
    timer.repeat(|timer, number| {
        timer.time(Operation::NewTopic, || controller.add(&newcomer))?;
        call_all(controller.client, IN_FLIGHT, newcomer.znodes.iter().rev().map(Request::delete))?;
        timer.time(Operation::BrokerLost, || controller.replace_broker())?;
        std::mem::replace(controller.client, connect(plan, number + 1)?).close()?;
        timer.time(Operation::NewController, || controller.take_over())
    })
}

fn fenced<'a>(epoch_path: &'a str, epoch: i32, write: Write<'a>) -> Request<'a> {
    multi([Write::Check { path: epoch_path.into(), version: epoch }, write])
}

fn read(path: &str) -> Request<'_> {
    Request::GetData { path, watch: false }
}

impl Controller<'_> {
    fn take_seat(&mut self) -> Result<(), Error> {
        let seat = create(&self.seat_path, b"", Create::EPHEMERAL);
        let raise = Write::SetData { path: (&self.epoch_path).into(), data: None, version: self.epoch };
        self.epoch += 1;
        call_all(self.client, 1, [multi([seat, raise])])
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
        self.take_seat()?;
        let watches = self.topics.iter().map(|topic| Request::GetData { path: &topic.path, watch: true });
        let states = self.topics.iter().flat_map(|topic| &topic.states).map(|path| read(path));
        call_all(self.client, IN_FLIGHT, watches.chain(states))?;
        self.replace_broker()
    }
}
