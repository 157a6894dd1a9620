package org.apache.zookeeper.metrics;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import ringkeeper.suites.ServerProcess;

/** Replaces the reading of the JVM's own metrics by the whole numbers of `mntr`. */
public class MetricsUtils {
    public static Map<String, Object> currentServerMetrics() throws IOException {
        Map<String, Object> metrics = new HashMap<>();
        for (String line : ServerProcess.latest().word("mntr").split("\n")) {
            if (line.matches("zk_[^\t]+\t-?\\d+")) {
                String[] fields = line.substring("zk_".length()).split("\t");
                metrics.put(fields[0], Long.valueOf(fields[1]));
            }
        }
        return metrics;
    }
}
