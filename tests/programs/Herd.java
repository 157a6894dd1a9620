import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.Watcher.Event.KeeperState;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;

/** Arguments: the address, and how many clients. Prints how many answers were right, and how many connections were lost. */
public class Herd {
    static final int CHILDREN = 8000;
    static final int VALUE_LEN = 1_000_000;
    static final int READS = 20;
    static final AtomicInteger right = new AtomicInteger();
    static final AtomicInteger lost = new AtomicInteger();

    static ZooKeeper connect(String address) throws Exception {
        var connected = new CountDownLatch(1);
        var client = new ZooKeeper(address, 120_000, event -> {
            if (event.getState() == KeeperState.SyncConnected) {
                connected.countDown();
            } else {
                lost.incrementAndGet();
            }
        });
        connected.await();
        return client;
    }

    static void count(boolean isRight, CountDownLatch answers) {
        right.addAndGet(isRight ? 1 : 0);
        answers.countDown();
    }

    public static void main(String[] arguments) throws Exception {
        int size = Integer.parseInt(arguments[1]);
        var writer = connect(arguments[0]);
        writer.create("/state", new byte[0], Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        for (int first = 0; first < CHILDREN; first += 1000) {
            List<Op> creates = new ArrayList<>();
            for (int n = first; n < first + 1000; n++) {
                creates.add(Op.create(String.format("/state/%040d", n), null, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT));
            }
            writer.multi(creates);
        }
        var answers = new CountDownLatch(2 * size + READS + 1);
        for (int n = 0; n < size; n++) {
            var client = connect(arguments[0]);
            client.exists("/state", event -> {
                client.getData("/state", false, (code, path, context, data, stat) -> count(code == 0 && data.length == VALUE_LEN, answers), null);
                client.getChildren("/state", false, (code, path, context, names) -> count(code == 0 && names.size() == CHILDREN, answers), null);
            });
        }
        // Large reads between two writes, beside the herd that the first write wakes.
        writer.setData("/state", new byte[VALUE_LEN], -1, (code, path, context, stat) -> {}, null);
        for (int n = 0; n < READS; n++) {
            writer.getData("/state", false, (code, path, context, data, stat) -> count(code == 0 && stat.getVersion() == 1, answers), null);
        }
        writer.setData("/state", new byte[VALUE_LEN], -1, (code, path, context, stat) -> count(code == 0, answers), null);
        answers.await();
        System.out.println(right + " right, " + lost + " lost");
        System.exit(0);
    }
}
