package ringkeeper.suites;

import java.io.IOException;
import java.io.OutputStream;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** A server in a process of its own, where a suite would run one inside its JVM. */
public final class ServerProcess {
    public static final String HOST = "127.0.0.1";

    private static final int WAIT_LIMIT_SECONDS = 60;
    private static final AtomicInteger STARTS = new AtomicInteger();
    private static volatile ServerProcess latest;

    private final Launcher launcher;
    private final int port;
    private boolean running = true;

    private ServerProcess(Launcher launcher, int port) {
        this.launcher = launcher;
        this.port = port;
    }

    /** Returns once the server serves or, since members start one by one, once a member listens. */
    public static ServerProcess start(Properties settings) throws IOException {
        Properties config = new Properties();
        config.setProperty("admin.enableServer", "false");
        config.setProperty("preAllocSize", "1024");
        // No test cuts the power, and many would time out on a busy disk.
        config.setProperty("forceSync", "no");
        config.setProperty("ringkeeper.shards", "2");
        // Many servers share the cores.
        config.setProperty("ringkeeper.pin", "false");
        settings.forEach((key, value) -> config.setProperty(key.toString(), value.toString()));
        if (config.getProperty("clientPort").equals("0")) {
            config.setProperty("clientPort", Integer.toString(freePort()));
        }
        boolean member = config.stringPropertyNames().stream().anyMatch(key -> key.startsWith("server."));
        if (!member) {
            config.putIfAbsent("clientPortAddress", HOST);
        }
        Path file = Files.createTempDirectory("server").resolve("zoo.cfg");
        try (OutputStream output = Files.newOutputStream(file)) {
            config.store(output, null);
        }
        int port = Integer.parseInt(config.getProperty("clientPort"));
        ServerProcess server = new ServerProcess(new Launcher(file), port);
        STARTS.incrementAndGet();
        latest = server;
        server.waitUntilReady(member);
        return server;
    }

    /** How many servers this JVM has started. */
    public static int starts() {
        return STARTS.get();
    }

    public static ServerProcess latest() {
        return latest;
    }

    public int port() {
        return port;
    }

    /** The reply to a four-letter word. */
    public String word(String word) throws IOException {
        try (Socket socket = new Socket(HOST, port)) {
            socket.setSoTimeout(5000);
            socket.getOutputStream().write(word.getBytes(StandardCharsets.UTF_8));
            return new String(socket.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
        }
    }

    public synchronized void stop() {
        if (running) {
            running = false;
            launcher.stop();
        }
    }

    public synchronized void kill() {
        if (running) {
            running = false;
            launcher.kill();
        }
    }

    private void waitUntilReady(boolean member) throws IOException {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(WAIT_LIMIT_SECONDS);
        while (!isReady(member)) {
            if (!launcher.process().isAlive()) {
                throw new IOException("The server exited with status " + launcher.process().exitValue());
            }
            if (System.nanoTime() - deadline > 0) {
                kill();
                throw new IOException("The server was not ready in " + WAIT_LIMIT_SECONDS + " s");
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(20));
        }
    }

    private boolean isReady(boolean member) {
        try {
            String reply = word("srvr");
            return member ? !reply.isEmpty() : reply.contains("Mode: ");
        } catch (IOException notYet) {
            return false;
        }
    }

    private static int freePort() throws IOException {
        try (ServerSocket socket = new ServerSocket(0)) {
            return socket.getLocalPort();
        }
    }
}
