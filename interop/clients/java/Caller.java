import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;

/** Has Kafka's admin client call over TLS, once for each line `ADDRESS TRUSTSTORE` of a file. */
final class Caller {
    private Caller() {}

    public static void main(String[] arguments) throws IOException {
        for (String line : Files.readAllLines(Path.of(arguments[0]))) {
            String[] fields = line.split("\t");
            Admin.create(Map.<String, Object>of(
                            "bootstrap.servers", fields[0],
                            "security.protocol", "SSL",
                            "ssl.truststore.type", "PEM",
                            "ssl.truststore.location", fields[1],
                            "socket.connection.setup.timeout.ms", 120_000,
                            "reconnect.backoff.ms", 120_000,
                            "retry.backoff.ms", 120_000))
                    .describeCluster();
        }
        // The servers see what becomes of the calls.
        System.in.readAllBytes();
    }
}
