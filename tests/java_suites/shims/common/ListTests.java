package ringkeeper.suites;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.TreeSet;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** `ListTests OUTPUT CLASS...` writes `class#method` for each test of the classes. */
public final class ListTests {
    public static void main(String[] arguments) throws Exception {
        LauncherDiscoveryRequestBuilder request = LauncherDiscoveryRequestBuilder.request();
        for (int i = 1; i < arguments.length; i++) {
            request.selectors(DiscoverySelectors.selectClass(arguments[i]));
        }
        TestPlan plan = LauncherFactory.create().discover(request.build());
        Set<String> tests = new TreeSet<>();
        for (TestIdentifier root : plan.getRoots()) {
            for (TestIdentifier test : plan.getDescendants(root)) {
                if (test.getSource().orElse(null) instanceof MethodSource method) {
                    tests.add(method.getClassName() + "#" + method.getMethodName());
                }
            }
        }
        Files.write(Path.of(arguments[0]), tests);
    }
}
