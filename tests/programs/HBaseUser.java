import com.sun.net.httpserver.HttpServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.replication.ReplicationPeerConfig;
import org.apache.hadoop.hbase.security.access.AccessControlClient;
import org.apache.hadoop.hbase.security.access.Permission;
import org.apache.hadoop.hbase.util.Bytes;

/** Uses HBase's client for a test: answers `GET /action/argument` with `{"result": ...}`. Any action may be repeated. */
public class HBaseUser {
    static final TableName TABLE = TableName.valueOf("rows");
    static final byte[] FAMILY = Bytes.toBytes("f");
    static final int REGIONS = 4;

    final Configuration settings = HBaseConfiguration.create();
    final Connection source = ConnectionFactory.createConnection(settings);
    final Admin admin = source.getAdmin();
    final List<Integer> acknowledged = new CopyOnWriteArrayList<>();
    Connection peer;
    int replicated;

    HBaseUser() throws Exception {}

    public static void main(String[] arguments) throws Exception {
        HBaseUser user = new HBaseUser();
        int port = Integer.parseInt(arguments[0]);
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), 0);
        server.setExecutor(Executors.newCachedThreadPool());
        server.createContext("/", exchange -> {
            String[] path = exchange.getRequestURI().getPath().split("/", 3);
            try {
                byte[] body = Bytes.toBytes("{\"result\": " + user.act(path[1], path[2]) + "}");
                exchange.sendResponseHeaders(200, body.length);
                exchange.getResponseBody().write(body);
            } catch (Throwable error) {
                error.printStackTrace();
                exchange.sendResponseHeaders(500, -1);
            }
            exchange.close();
        });
        server.start();
    }

    Object act(String action, String argument) throws Throwable {
        switch (action) {
            case "create" -> create(admin);
            case "replicate" -> replicateTo("/" + argument);
            case "put" -> put(Integer.parseInt(argument));
            case "snapshot" -> {
                if (admin.listSnapshots().isEmpty()) {
                    admin.snapshot(argument, TABLE);
                }
            }
            case "grant" -> AccessControlClient.grant(source, TABLE, argument, null, null, Permission.Action.READ);
            case "roll" -> {
                for (var server : admin.getRegionServers()) {
                    admin.rollWALWriter(server);
                }
            }
            case "balancer" -> admin.balancerSwitch(Integer.parseInt(argument) % 2 == 0, false);
            case "rows" -> {
                return rows(argument.equals("peer") ? peer : source);
            }
            case "replicated" -> {
                return countReplicated();
            }
            case "master" -> {
                return admin.getMaster().getPort();
            }
            case "holders" -> {
                try (RegionLocator locator = source.getRegionLocator(TABLE)) {
                    return locator.getAllRegionLocations().stream().map(each -> each.getPort()).toList();
                }
            }
            default -> throw new IllegalArgumentException(action);
        }
        return true;
    }

    static void create(Admin admin) throws Exception {
        if (admin.tableExists(TABLE)) {
            return;
        }
        var family = ColumnFamilyDescriptorBuilder.newBuilder(FAMILY).setScope(HConstants.REPLICATION_SCOPE_GLOBAL);
        byte[][] splits = new byte[REGIONS - 1][];
        for (int region = 1; region < REGIONS; region++) {
            splits[region - 1] = Bytes.toBytes(region);
        }
        admin.createTable(TableDescriptorBuilder.newBuilder(TABLE).setColumnFamily(family.build()).build(), splits);
    }

    void replicateTo(String parent) throws Exception {
        Configuration other = new Configuration(settings);
        other.set(HConstants.ZOOKEEPER_ZNODE_PARENT, parent);
        peer = ConnectionFactory.createConnection(other);
        create(peer.getAdmin());
        if (admin.listReplicationPeers().isEmpty()) {
            String key = settings.get(HConstants.ZOOKEEPER_QUORUM) + ":2181:" + parent;
            admin.addReplicationPeer("1", ReplicationPeerConfig.newBuilder().setClusterKey(key).build());
        }
    }

    static byte[] key(int number) {
        return Bytes.add(Bytes.toBytes(number % REGIONS), Bytes.toBytes(number));
    }

    void put(int number) throws Exception {
        try (Table table = source.getTable(TABLE)) {
            table.put(new Put(key(number)).addColumn(FAMILY, FAMILY, Bytes.toBytes(number)));
        }
        acknowledged.add(number);
    }

    static List<Integer> rows(Connection cluster) throws Exception {
        List<Integer> numbers = new ArrayList<>();
        try (Table table = cluster.getTable(TABLE); ResultScanner rows = table.getScanner(FAMILY)) {
            rows.forEach(row -> numbers.add(Bytes.toInt(row.value())));
        }
        return numbers;
    }

    /** Stops at the first row that the peer lacks, so one stalled region server stalls the count. */
    synchronized int countReplicated() throws Exception {
        int end = acknowledged.size();
        try (Table table = peer.getTable(TABLE)) {
            while (replicated < end && table.exists(new Get(key(acknowledged.get(replicated))))) {
                replicated++;
            }
        }
        return replicated;
    }
}
