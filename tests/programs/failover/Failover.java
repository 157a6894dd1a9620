import static org.apache.zookeeper.CreateMode.EPHEMERAL;
import static org.apache.zookeeper.CreateMode.PERSISTENT;
import static org.apache.zookeeper.ZooDefs.Ids.CREATOR_ALL_ACL;
import static org.apache.zookeeper.ZooDefs.Ids.OPEN_ACL_UNSAFE;

import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.WatchedEvent;
import org.apache.zookeeper.Watcher.Event.EventType;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooKeeper;

/** The steps that tests/applications/clients.py describes, in the API of 3.4. */
public class Failover {
    private static final CountDownLatch connected = new CountDownLatch(1);
    private static volatile boolean stopping;

    public static void main(String[] args) throws Exception {
        String root = args[1];
        ZooKeeper zk = new ZooKeeper(args[0], 30_000, Failover::print);
        connected.await();
        zk.addAuthInfo("digest", "ann:secret".getBytes());
        zk.create(root + "/alive", null, OPEN_ACL_UNSAFE, EPHEMERAL);
        zk.create(root + "/guarded", null, CREATOR_ALL_ACL, PERSISTENT);
        zk.getData(root + "/data", true, null);
        zk.getChildren(root + "/parent", true);
        zk.exists(root + "/stop", true);
        System.out.println("ready");

        for (int number = 0; !stopping; number++) {
            try {
                zk.multi(Arrays.asList(
                        Op.create(root + "/writes/" + number, null, OPEN_ACL_UNSAFE, PERSISTENT),
                        Op.setData(root + "/guarded", null, -1)));
                System.out.println("wrote " + number);
            } catch (KeeperException.ConnectionLossException unknown) {
                System.out.println("unknown " + number);
            }
            Thread.sleep(20);
        }

        try {
            zk.multi(Arrays.asList(Op.delete(root + "/data", -1), Op.check(root + "/guarded", 1)));
        } catch (KeeperException failure) {
            int code = ((OpResult.ErrorResult) failure.getResults().get(1)).getErr();
            System.out.println("refused multi " + code);
        }
        try {
            zk.getData(root + "/foreign", false, null);
        } catch (KeeperException failure) {
            System.out.println("refused read " + failure.code().intValue());
        }
        zk.close();
    }

    private static void print(WatchedEvent event) {
        if (event.getType() != EventType.None) {
            System.out.println("event " + event.getType().getIntValue() + " " + event.getPath());
            stopping |= event.getType() == EventType.NodeCreated;
        } else if (event.getState() == KeeperState.SyncConnected) {
            System.out.println("connected");
            connected.countDown();
        }
    }
}
