/**
 * Runs keytool once for each argument, in one JVM. Tabs separate the words. The first word is "legacy" for
 * PKCS12 with the ciphers of JDK 8, and otherwise "current".
 */
public class Keytool {
    public static void main(String[] commands) throws Exception {
        for (String command : commands) {
            String[] words = command.split("\t");
            if (words[0].equals("legacy")) {
                System.setProperty("keystore.pkcs12.legacy", "true");
            } else {
                System.clearProperty("keystore.pkcs12.legacy");
            }
            sun.security.tools.keytool.Main.main(java.util.Arrays.copyOfRange(words, 1, words.length));
        }
    }
}
