package ringkeeper.suites;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.Properties;
import org.apache.zookeeper.server.ServerCnxn;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.SyncRequestProcessor;
import org.apache.zookeeper.server.ZooKeeperServer;

/** Starts a process with the settings and directories of the test's server, which never runs. */
public class ProcessCnxnFactory extends ServerCnxnFactory {
    private InetSocketAddress address;
    private int maxClientCnxns;
    private int backlog;
    private ServerProcess server;

    @Override
    public void configure(InetSocketAddress address, int maxClientCnxns, int backlog, boolean secure) {
        if (secure) {
            throw unsupported();
        }
        this.address = address;
        this.maxClientCnxns = maxClientCnxns;
        this.backlog = backlog;
    }

    @Override
    public void startup(ZooKeeperServer unstarted, boolean startServer) throws IOException {
        Properties settings = new Properties();
        settings.put("dataDir", unstarted.getTxnLogFactory().getSnapDir().getAbsoluteFile().getParent());
        settings.put("dataLogDir", unstarted.getTxnLogFactory().getDataLogDir().getAbsoluteFile().getParent());
        settings.put("tickTime", unstarted.getTickTime());
        settings.put("minSessionTimeout", unstarted.getMinSessionTimeout());
        settings.put("maxSessionTimeout", unstarted.getMaxSessionTimeout());
        settings.put("snapCount", SyncRequestProcessor.getSnapCount());
        settings.put("clientPort", address.getPort());
        settings.put("clientPortListenBacklog", backlog);
        settings.put("maxClientCnxns", maxClientCnxns);
        server = ServerProcess.start(settings);
    }

    @Override
    public void shutdown() {
        if (server != null) {
            server.stop();
        }
    }

    @Override
    public int getLocalPort() {
        return server.port();
    }

    @Override
    public InetSocketAddress getLocalAddress() {
        return new InetSocketAddress(ServerProcess.HOST, server.port());
    }

    @Override
    public int getMaxClientCnxnsPerHost() {
        return maxClientCnxns;
    }

    @Override
    public int getSocketListenBacklog() {
        return backlog;
    }

    @Override
    public void setMaxClientCnxnsPerHost(int max) {
        throw unsupported();
    }

    @Override
    public void reconfigure(InetSocketAddress address) {
        throw unsupported();
    }

    @Override
    public void start() {
        throw unsupported();
    }

    @Override
    public void join() {
        throw unsupported();
    }

    @Override
    public void closeAll(ServerCnxn.DisconnectReason reason) {
        throw unsupported();
    }

    @Override
    public void resetAllConnectionStats() {
        throw unsupported();
    }

    @Override
    public Iterable<ServerCnxn> getConnections() {
        throw unsupported();
    }

    @Override
    public Iterable<Map<String, Object>> getAllConnectionInfo(boolean brief) {
        throw unsupported();
    }

    /** A made-up answer could let a test pass without asking the server. */
    private static UnsupportedOperationException unsupported() {
        return new UnsupportedOperationException("The test needs a server inside its JVM");
    }
}
