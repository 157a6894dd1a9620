import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;
import org.apache.pulsar.client.api.Reader;

/** `write` sends numbers to a topic until the file `stop` exists; `read` prints them all. */
public class PulsarMessages {
    private static final String TOPIC = "messages";

    public static void main(String[] args) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[1]).build()) {
            if (args[0].equals("read")) {
                read(client);
            } else {
                write(client);
            }
        }
    }

    private static void write(PulsarClient client) throws Exception {
        // A broker keeps only the messages that some subscription has yet to take.
        client.newConsumer().topic(TOPIC).subscriptionName("keeper").subscribe().close();
        Producer<byte[]> producer = client.newProducer().topic(TOPIC).create();
        for (int number = 0; !Files.exists(Path.of("stop")); number++) {
            try {
                producer.send(Integer.toString(number).getBytes());
                System.out.println("acknowledged " + number);
            } catch (PulsarClientException failure) {
                System.out.println("failed: " + failure);
            }
            Thread.sleep(20);
        }
    }

    private static void read(PulsarClient client) throws Exception {
        Reader<byte[]> reader =
                client.newReader().topic(TOPIC).startMessageId(MessageId.earliest).create();
        while (reader.hasMessageAvailable()) {
            System.out.println("found " + new String(reader.readNext().getData()));
        }
    }
}
