import java.io.FileInputStream;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import javax.net.ssl.X509TrustManager;
import org.apache.zookeeper.common.X509Util;

/**
 * Takes a trust store and files of chains. For each chain, prints whether ZooKeeper's trust manager
 * takes it from a client, and whether from a server.
 */
public class JudgeChains {
    public static void main(String[] args) throws Exception {
        X509TrustManager judge =
            X509Util.createTrustManager(args[0], "", "PEM", false, false, false, false, false, true);
        for (int i = 1; i < args.length; i++) {
            System.out.println(trusts(judge, args[i], true) + " " + trusts(judge, args[i], false));
        }
    }

    static boolean trusts(X509TrustManager judge, String file, boolean isClient) throws Exception {
        try (FileInputStream input = new FileInputStream(file)) {
            X509Certificate[] chain =
                CertificateFactory.getInstance("X.509").generateCertificates(input).toArray(new X509Certificate[0]);
            // What TLS 1.3 passes as the kind of key exchange.
            if (isClient) {
                judge.checkClientTrusted(chain, "UNKNOWN");
            } else {
                judge.checkServerTrusted(chain, "UNKNOWN");
            }
            return true;
        } catch (CertificateException refusal) {
            return false;
        }
    }
}
