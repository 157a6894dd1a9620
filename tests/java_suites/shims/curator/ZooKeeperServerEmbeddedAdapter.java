package org.apache.curator.test;

import java.util.Properties;
import org.apache.zookeeper.server.quorum.QuorumPeerConfig;
import ringkeeper.suites.ServerProcess;

/** Replaces the class through which Curator starts every TestingServer and TestingCluster. */
public class ZooKeeperServerEmbeddedAdapter implements ZooKeeperMainFace {
    private volatile ServerProcess server;

    @Override
    public void start(QuorumPeerConfigBuilder builder) {
        try {
            Properties settings = builder.buildProperties();
            settings.setProperty("4lw.commands.whitelist", "*");
            // Tests turn this on through a static setter.
            settings.putIfAbsent("reconfigEnabled", QuorumPeerConfig.isReconfigEnabled());
            server = ServerProcess.start(settings);
        } catch (Exception cause) {
            throw new FailedServerStartException(cause);
        }
    }

    @Override
    public int getClientPort() {
        return server.port();
    }

    @Override
    public void kill() {
        if (server != null) {
            server.kill();
        }
    }

    @Override
    public void close() {
        if (server != null) {
            server.stop();
        }
    }
}
