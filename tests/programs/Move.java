import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;

/**
 * Arguments: the addresses, how many clients, and a new znode for them. Gives each client an ephemeral and two
 * watches, waits until all have connected again, and prints how many kept their session and ephemeral.
 */
public class Move {
    static class Client implements Watcher {
        final Semaphore connects = new Semaphore(0);
        final ZooKeeper zk;
        long session;
        String ephemeral;

        Client(String addresses) throws Exception {
            // The longest timeout that a server gives by default.
            zk = new ZooKeeper(addresses, 40_000, this);
        }

        public void process(WatchedEvent event) {
            if (event.getState() == KeeperState.SyncConnected) {
                connects.release();
            } else if (event.getState() != KeeperState.Disconnected) {
                System.out.println("a session is " + event.getState());
                System.exit(1);
            }
        }
    }

    static Watcher counting(EventType type, CountDownLatch events) {
        return event -> {
            if (event.getType() == type) {
                events.countDown();
            }
        };
    }

    public static void main(String[] arguments) throws Exception {
        int size = Integer.parseInt(arguments[1]);
        String home = arguments[2];
        String shared = home + "/shared";
        List<Client> clients = new ArrayList<>();
        for (int n = 0; n < size; n++) {
            clients.add(new Client(arguments[0]));
        }
        for (var client : clients) {
            client.connects.acquire();
        }
        var writer = clients.get(0).zk;
        writer.create(home, null, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        writer.create(shared, null, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        var events = new CountDownLatch(2 * size);
        for (var client : clients) {
            client.session = client.zk.getSessionId();
            client.ephemeral = client.zk.create(home + "/", null, Ids.OPEN_ACL_UNSAFE, CreateMode.EPHEMERAL_SEQUENTIAL);
            client.zk.getData(client.ephemeral, counting(EventType.NodeDataChanged, events), null);
            client.zk.getChildren(shared, counting(EventType.NodeChildrenChanged, events));
        }
        clients.forEach(client -> client.connects.drainPermits());
        System.out.println(size + " ready");

        for (var client : clients) {
            client.connects.acquire();
        }
        System.out.println(size + " connected again");
        int kept = 0;
        for (var client : clients) {
            long owner = client.zk.exists(client.ephemeral, false).getEphemeralOwner();
            kept += owner == client.session && client.zk.getSessionId() == client.session ? 1 : 0;
        }
        long early = 2 * size - events.getCount();
        writer.create(shared + "/child", null, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        for (var client : clients) {
            writer.setData(client.ephemeral, new byte[1], -1);
        }
        events.await();
        System.out.println(kept + " kept, " + (2 * size - early) + " watches fired when due");
        System.exit(0);
    }
}
