package kafka.zk;

import java.io.Closeable;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Properties;
import ringkeeper.suites.ServerProcess;

/** Replaces the class through which Kafka's tests start a server. */
public class EmbeddedZookeeper implements Closeable {
    private final ServerProcess server;

    public EmbeddedZookeeper() throws IOException {
        Properties settings = new Properties();
        settings.put("dataDir", Files.createTempDirectory("data"));
        settings.put("clientPort", 0);
        settings.put("tickTime", 800);
        settings.put("maxClientCnxns", 0);
        server = ServerProcess.start(settings);
    }

    public int port() {
        return server.port();
    }

    public void shutdown() {
        server.stop();
    }

    @Override
    public void close() {
        shutdown();
    }
}
