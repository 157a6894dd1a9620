package ringkeeper.suites;

import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.zookeeper.server.embedded.ExitHandler;
import org.apache.zookeeper.server.embedded.ZooKeeperServerEmbedded;

/**
 * Runs one ZooKeeper server after another, since tests expect a restart to be quicker than a new JVM.
 * A line of input names a zoo.cfg. The next line stops that server, and a byte of output confirms it.
 */
public final class ZooKeeperHost {
    public static void main(String[] arguments) {
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try {
            for (String line = orders.readLine(); line != null; line = orders.readLine()) {
                // ZooKeeper copies some keys of zoo.cfg into the properties.
                Properties flags = (Properties) System.getProperties().clone();
                try (ZooKeeperServerEmbedded server = configure(Path.of(line))) {
                    server.start();
                    orders.readLine();
                }
                System.setProperties(flags);
                System.out.write('\n');
                System.out.flush();
            }
        } catch (Throwable cause) {
            cause.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }

    private static ZooKeeperServerEmbedded configure(Path file) throws Exception {
        Properties config = new Properties();
        try (InputStream input = Files.newInputStream(file)) {
            config.load(input);
        }
        return ZooKeeperServerEmbedded.builder()
                .baseDir(file.getParent())
                .configuration(config)
                .exitHandler(ExitHandler.LOG_ONLY)
                .build();
    }
}
