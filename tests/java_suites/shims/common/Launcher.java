package ringkeeper.suites;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.ProcessBuilder.Redirect;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.regex.Pattern;

/**
 * Starts and stops a server by the command in the file `suites.command`, which has an argument on
 * each line. A command without the argument CONFIG is a ZooKeeperHost.
 */
final class Launcher {
    private static final Pattern SERVER_PROPERTY = Pattern.compile(
            "(zookeeper|znode|jute)\\..*|readonlymode\\.enabled|java\\.security\\.auth\\.login\\.config");
    /** By their flags, many of which ZooKeeper reads only once. */
    private static final Map<List<String>, Queue<Process>> IDLE_HOSTS = new ConcurrentHashMap<>();

    private final List<String> template = Files.readAllLines(Path.of(System.getProperty("suites.command")));
    private final boolean isHost = !template.contains("CONFIG");
    private final List<String> flags = flags();
    private final Process process;

    Launcher(Path config) throws IOException {
        Process idle = idleHosts().poll();
        process = idle != null ? idle : spawn(config);
        if (isHost) {
            order(config.toString());
        }
    }

    Process process() {
        return process;
    }

    void stop() {
        if (!isHost) {
            process.destroy();
            waitForExit();
            return;
        }
        try {
            order("stop");
            if (process.getInputStream().read() >= 0) {
                idleHosts().add(process);
            }
        } catch (IOException cause) {
            throw new UncheckedIOException(cause);
        }
    }

    void kill() {
        process.destroyForcibly();
        waitForExit();
    }

    /** Ignores interrupts, which some tests leave set. */
    private void waitForExit() {
        process.onExit().join();
    }

    private Queue<Process> idleHosts() {
        return IDLE_HOSTS.computeIfAbsent(flags, key -> new ConcurrentLinkedQueue<>());
    }

    private void order(String line) throws IOException {
        process.getOutputStream().write((line + "\n").getBytes(StandardCharsets.UTF_8));
        process.getOutputStream().flush();
    }

    private Process spawn(Path config) throws IOException {
        List<String> command = new ArrayList<>();
        for (String argument : template) {
            switch (argument) {
                case "CONFIG" -> command.add(config.toString());
                case "FLAGS" -> command.addAll(flags);
                default -> command.add(argument);
            }
        }
        Redirect log = Redirect.appendTo(new File(System.getProperty("suites.log")));
        return new ProcessBuilder(command).redirectError(log).redirectOutput(isHost ? Redirect.PIPE : log).start();
    }

    /** Tests configure a server through the properties of their own JVM. */
    private static List<String> flags() {
        List<String> flags = new ArrayList<>();
        for (String key : new TreeSet<>(System.getProperties().stringPropertyNames())) {
            String value = System.getProperty(key, "");
            if (SERVER_PROPERTY.matcher(key).matches() && !namesTestClass(value)) {
                flags.add("-D" + key + "=" + value);
            }
        }
        return flags;
    }

    /** Neither server has the suite's classes, or the shims. */
    private static boolean namesTestClass(String value) {
        return value.startsWith("ringkeeper.suites.") || value.startsWith("org.apache.zookeeper.test.");
    }
}
