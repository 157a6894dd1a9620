import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeper.DigestType;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.client.LedgerEntry;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.conf.ClientConfiguration;

/** `write` fills short ledgers with numbers until the file `stop` exists; `read` prints them all. */
public class Ledgers {
    private static final byte[] PASSWORD = {};
    private static final int COPIES = 2;
    private static final int ENTRIES_PER_LEDGER = 5;
    private static int next;

    public static void main(String[] args) throws Exception {
        ClientConfiguration settings = new ClientConfiguration();
        settings.setMetadataServiceUri(args[1]);
        BookKeeper client = new BookKeeper(settings);
        if (args[0].equals("read")) {
            read(client);
        } else {
            while (!Files.exists(Path.of("stop"))) {
                writeLedger(client);
            }
        }
        client.close();
    }

    private static void writeLedger(BookKeeper client) throws InterruptedException {
        try (LedgerHandle ledger = client.createLedger(COPIES, COPIES, DigestType.CRC32, PASSWORD)) {
            for (int entry = 0; entry < ENTRIES_PER_LEDGER; entry++) {
                int number = next++;
                ledger.addEntry(Integer.toString(number).getBytes());
                System.out.println("acknowledged " + number);
                Thread.sleep(20);
            }
        } catch (BKException failure) {
            System.out.println("failed: " + failure);
            Thread.sleep(20);
        }
    }

    private static void read(BookKeeper client) throws Exception {
        for (long id : new BookKeeperAdmin(client).listLedgers()) {
            LedgerHandle ledger = client.openLedger(id, DigestType.CRC32, PASSWORD);
            long last = ledger.getLastAddConfirmed();
            if (last >= 0) {
                for (LedgerEntry entry : Collections.list(ledger.readEntries(0, last))) {
                    System.out.println("found " + new String(entry.getEntry()));
                }
            }
        }
    }
}
