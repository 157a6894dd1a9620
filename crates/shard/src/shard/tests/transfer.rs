//! A client does not notice that its connection goes to another shard.

use super::*;

const TAKER: usize = 1;

impl Rig {
    /// Steps 1 to 3. Returns the connection's name at the taker.
    fn offer_to_taker(&mut self, client: ConnId) -> ConnId {
        assert!(self.shard(client).begin_transfer(client));
        let offer = self.shard(client).offer(client).unwrap();
        self.shards[TAKER].expect(offer, self.now).unwrap()
    }

    /// Steps 4 and 5, with something in between. Returns whether the connection has gone over.
    fn hand_over(&mut self, client: ConnId, expected: ConnId, between: impl FnOnce(&mut Self)) -> bool {
        let now = self.now;
        let released = self.shard(client).release(client, true, now);
        between(self);
        let has_gone = released.map(|released| self.shards[TAKER].adopt(expected, released, now)).is_some();
        if !has_gone {
            self.shards[TAKER].stop_expecting(expected);
        }
        self.work();
        has_gone
    }

    fn watch_counts(&self) -> Vec<usize> {
        self.shards.iter().map(|shard| shard.stats().watches.data).collect()
    }
}

#[test]
fn requests_identities_and_watches_go_along() {
    let rig = &mut Rig::new();
    let (client, writer) = (rig.connect(0), rig.connect(2));
    rig.call(client, &auth("digest", "amy:secret"));
    rig.call(client, &read(1, OpCode::Exists, "/a", true));
    rig.send(client, &set(2, "/", b"first"));
    assert!(rig.shards[0].begin_transfer(client));
    let later = [get(3, "/"), set(4, "/", b"second"), request(5, OpCode::WhoAmI, |_| {})].concat();
    rig.send(client, &later[..30]);
    assert!(rig.shards[0].offer(client).is_none(), "a write is in flight");
    rig.commit();
    assert!(rig.shards[0].offer(client).is_none(), "a reply is unsent");
    assert_eq!(rig.outcomes(client), [ok(2)]);
    let offer = rig.shards[0].offer(client).unwrap();
    let adopted = rig.shards[TAKER].expect(offer, START).unwrap();
    assert!(rig.hand_over(client, adopted, |rig| drop(rig.call(writer, &create("/a", b"")))));

    let created = event(EventKind::Created, "/a", rig.zxid());
    rig.send(adopted, &later[30..]);
    rig.commit();
    let [told, got, written, who] = rig.messages(adopted).try_into().unwrap();
    assert_eq!((told, got.data(), written.outcome()), (created, &b"first"[..], ok(4)));
    assert!(who.body().rest().windows(3).any(|name| name == b"amy"));
    assert_eq!((rig.shards[0].conns.len(), rig.shards[0].stats().buffered_bytes), (0, 0));
    assert_eq!(rig.watch_counts(), [0, 0, 0]);
}

#[test]
fn an_event_after_the_offer_keeps_the_connection_where_it_is_and_is_told_once() {
    let rig = &mut Rig::new();
    let (client, writer) = (rig.connect(0), rig.connect(2));
    rig.call(client, &with_number(1, OpCode::AddWatch, "/", 0));
    let expected = rig.offer_to_taker(client);
    rig.send(client, &get(2, "/"));
    rig.call(writer, &set(1, "/", b""));
    assert_eq!(rig.messages(client), [event(EventKind::DataChanged, "/", rig.zxid())]);
    assert!(!rig.hand_over(client, expected, |_| {}));
    assert_eq!(rig.outcomes(client), [ok(2)]);
    assert_eq!(rig.watch_counts(), [1, 0, 0]);
    assert_eq!((rig.shards[TAKER].conns.len(), rig.shards[TAKER].stats().buffered_bytes), (0, 0));
}

#[test]
fn a_session_that_ends_on_the_way_closes_the_connection() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let session = rig.session(client);
    let adopted = rig.offer_to_taker(client);
    assert!(rig.hand_over(client, adopted, |rig| {
        rig.shards[2].end_session(session);
        rig.commit();
    }));
    rig.commit();
    assert!(rig.is_closed(adopted));
}
