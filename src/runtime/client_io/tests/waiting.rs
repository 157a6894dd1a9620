//! Where a socket waits as it turns hot and falls silent, on a real executor.

use std::future::poll_fn;
use std::io::Write as _;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::task::Poll;
use std::time::Duration;

use crate::runtime::client_io::executor;
use crate::runtime::client_io::idle_poller::IdlePoller;
use crate::runtime::client_io::socket::{ClientStream, READY};

struct Connection {
    client: TcpStream,
    /// A second descriptor of the shard's end, with which a test waits for bytes to arrive.
    accepted: TcpStream,
    stream: ClientStream,
}

async fn connect(listener: &TcpListener, slot: usize) -> Connection {
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    let task = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
    let (accepted, _) = listener.accept().unwrap();
    let stream = ClientStream::new(accepted.try_clone().unwrap(), slot, &task);
    Connection { client, accepted, stream }
}

/// Waits for ready slots: those from the idle poller, and those from glommio.
async fn woken(poller: &mut IdlePoller) -> (Vec<usize>, Vec<usize>) {
    poll_fn(|task| {
        let mut slots = (Vec::new(), READY.take());
        poller.collect(task.waker(), &mut slots.0);
        poller.arm(task.waker());
        if slots == Default::default() { Poll::Pending } else { Poll::Ready(slots) }
    })
    .await
}

fn run(test: impl AsyncFnOnce(TcpListener, IdlePoller)) {
    let executor = executor::make(None, Duration::ZERO, 128).unwrap();
    executor.run(test(TcpListener::bind("127.0.0.1:0").unwrap(), IdlePoller::new().unwrap()));
}

#[test]
fn glommio_polls_only_a_hot_socket_on_a_shard_that_is_not_busy() {
    run(async |listener, mut poller| {
        let Connection { mut client, accepted, mut stream } = connect(&listener, 7).await;
        let mut round = 100;
        // A letter for each request: the idle poller, glommio, or a retry without waiting.
        let mut waiters = async |gaps: &[u64], is_busy| {
            let mut waiters = String::new();
            for gap in gaps {
                stream.listen(7, &poller);
                let is_retried = READY.with_borrow(|ready| ready == &[7]);
                client.write_all(b"x").unwrap();
                waiters.push(match woken(&mut poller).await {
                    slots if slots == (vec![7], vec![]) => 'i',
                    slots if slots == (vec![], vec![7]) => ['g', 'r'][usize::from(is_retried)],
                    slots => panic!("{slots:?}"),
                });
                accepted.peek(&mut [0]).unwrap();
                round += gap;
                assert!(stream.on_ready(round, &poller) && !stream.on_ready(round, &poller));
                assert!(matches!(stream.receive(&mut [0; 8], is_busy), Poll::Ready(Ok(1))));
            }
            waiters
        };
        assert_eq!(waiters(&[4; 11], false).await, "iiiiiiiiigg");
        assert_eq!(waiters(&[5, 5, 5], false).await, "gii");
        assert_eq!(waiters(&[1; 11], true).await, "irrrrrrrrrr");
        assert_eq!(waiters(&[5, 5], true).await, "ri");
    });
}

#[test]
fn the_idle_poller_reports_every_socket_with_bytes_or_an_end_at_once_and_only_once() {
    run(async |listener, mut poller| {
        let mut clients = Vec::new();
        let mut streams = Vec::new();
        for slot in 0..140 {
            let Connection { mut client, accepted, mut stream } = connect(&listener, slot).await;
            stream.listen(slot, &poller);
            if slot > 0 {
                if slot % 2 == 0 { client.write_all(b"x") } else { client.shutdown(Shutdown::Write) }
                    .unwrap();
                accepted.peek(&mut [0]).unwrap();
            }
            clients.push(client);
            streams.push(stream);
        }
        let (mut slots, _) = woken(&mut poller).await;
        slots.sort_unstable();
        assert_eq!(slots, Vec::from_iter(1..140));
        clients[0].write_all(b"x").unwrap();
        assert_eq!(woken(&mut poller).await.0, [0]);
    });
}
