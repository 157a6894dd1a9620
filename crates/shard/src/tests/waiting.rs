//! Who waits for a socket as it turns lively and falls silent, on a real executor.

use std::future::poll_fn;
use std::io::Write as _;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::task::Poll;
use std::time::Duration;

use crate::runtime::client_io::executor;
use crate::runtime::client_io::idle_poller::IdlePoller;
use crate::runtime::client_io::socket::{ClientStream, READY};

/// A client, and the shard's end of it twice.
async fn pair(listener: &TcpListener, slot: usize) -> (TcpStream, TcpStream, ClientStream) {
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    let task = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
    let (accepted, _) = listener.accept().unwrap();
    (client, accepted.try_clone().unwrap(), ClientStream::new(accepted, slot, &task))
}

/// Waits for ready slots: those from the set, and those from glommio.
async fn woken(set: &mut IdlePoller) -> (Vec<usize>, Vec<usize>) {
    poll_fn(|task| {
        let mut slots = (Vec::new(), READY.take());
        set.collect(task.waker(), &mut slots.0);
        set.arm(task.waker());
        if slots == Default::default() { Poll::Pending } else { Poll::Ready(slots) }
    })
    .await
}

fn run(test: impl AsyncFnOnce(TcpListener, IdlePoller)) {
    let executor = executor::make(None, Duration::ZERO, 128).unwrap();
    executor.run(test(TcpListener::bind("127.0.0.1:0").unwrap(), IdlePoller::new().unwrap()));
}

#[test]
fn only_a_lively_socket_on_a_calm_shard_is_left_to_glommio() {
    run(async |listener, mut set| {
        let (mut client, accepted, mut stream) = pair(&listener, 7).await;
        let mut round = 100;
        // For each request: the set, glommio, or a retry without waiting.
        let mut waiters = async |gaps: &[u64], is_busy| {
            let mut waiters = String::new();
            for gap in gaps {
                stream.listen(7, &set);
                let is_retried = READY.with_borrow(|ready| ready == &[7]);
                client.write_all(b"x").unwrap();
                waiters.push(match woken(&mut set).await {
                    slots if slots == (vec![7], vec![]) => 's',
                    slots if slots == (vec![], vec![7]) => ['g', 'r'][usize::from(is_retried)],
                    slots => panic!("{slots:?}"),
                });
                accepted.peek(&mut [0]).unwrap();
                round += gap;
                assert!(stream.on_ready(round, &set) && !stream.on_ready(round, &set));
                assert!(matches!(stream.receive(&mut [0; 8], is_busy), Poll::Ready(Ok(1))));
            }
            waiters
        };
        assert_eq!(waiters(&[4; 11], false).await, "sssssssssgg");
        assert_eq!(waiters(&[5, 5, 5], false).await, "gss");
        assert_eq!(waiters(&[1; 11], true).await, "srrrrrrrrrr");
        assert_eq!(waiters(&[5, 5], true).await, "rs");
    });
}

#[test]
fn the_set_reports_every_socket_with_bytes_or_an_end_at_once_and_only_once() {
    run(async |listener, mut set| {
        let (mut clients, mut streams) = (Vec::new(), Vec::new());
        for slot in 0..140 {
            let (mut client, accepted, mut stream) = pair(&listener, slot).await;
            stream.listen(slot, &set);
            if slot > 0 {
                if slot % 2 == 0 { client.write_all(b"x") } else { client.shutdown(Shutdown::Write) }
                    .unwrap();
                accepted.peek(&mut [0]).unwrap();
            }
            clients.push(client);
            streams.push(stream);
        }
        let (mut slots, _) = woken(&mut set).await;
        slots.sort_unstable();
        assert_eq!(slots, Vec::from_iter(1..140));
        clients[0].write_all(b"x").unwrap();
        assert_eq!(woken(&mut set).await.0, [0]);
    });
}
