package ringkeeper.suites;

import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * `RunTests OUTPUT CLASS METHOD...` runs those tests. Each line of the output has a method, or `*`
 * for the class; PASSED, FAILED or SKIPPED; the servers that it started; and the cause of a failure.
 * A method with parameters gets a line for each case, and one more at its end.
 */
public final class RunTests implements TestExecutionListener {
    private final PrintStream results;
    /** Tests may replace System.err. */
    private final PrintStream log = System.err;
    private int earlierStarts;

    private RunTests(PrintStream results) {
        this.results = results;
    }

    public static void main(String[] arguments) throws Exception {
        List<String> methods = List.of(arguments).subList(2, arguments.length);
        PostDiscoveryFilter chosen =
                test -> FilterResult.includedIf(methods.contains(name(test.getSource().orElse(null))));
        try (PrintStream results = new PrintStream(new FileOutputStream(arguments[0]), true, StandardCharsets.UTF_8)) {
            LauncherFactory.create().execute(
                    LauncherDiscoveryRequestBuilder.request()
                            .selectors(DiscoverySelectors.selectClass(arguments[1]))
                            .filters(chosen)
                            .build(),
                    new RunTests(results));
        }
        // Tests leave threads behind.
        Runtime.getRuntime().halt(0);
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        log.println("=== " + test.getUniqueId());
        earlierStarts = ServerProcess.starts();
    }

    @Override
    public void executionSkipped(TestIdentifier test, String reason) {
        report(test, "SKIPPED", "");
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        result.getThrowable().ifPresent(cause -> cause.printStackTrace(log));
        String outcome = switch (result.getStatus()) {
            case SUCCESSFUL -> "PASSED";
            case ABORTED -> "SKIPPED";
            case FAILED -> "FAILED";
        };
        report(test, outcome, result.getThrowable().map(Throwable::toString).orElse(""));
    }

    private void report(TestIdentifier test, String outcome, String cause) {
        String name = name(test.getSource().orElse(null));
        int servers = ServerProcess.starts() - earlierStarts;
        results.println(name + "\t" + outcome + "\t" + servers + "\t" + cause.replaceAll("\\s+", " "));
    }

    private static String name(TestSource source) {
        return source instanceof MethodSource method ? method.getMethodName() : "*";
    }
}
