import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The `visit` command that interop/README.md describes, for Kafka's Java client 2.2.1 and 4. */
final class Visitor {
    private static final String STORE_PASSWORD = "not-secret";

    private Visitor() {}

    static void visitAll(String topic, String folder) throws ExecutionException, InterruptedException {
        var threads = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        List<Future<String>> outcomes = input.lines()
                .map(line -> threads.submit(() -> outcome(topic, folder, line.split("\t", -1))))
                .toList();
        threads.shutdown();
        for (Future<String> outcome : outcomes) {
            System.out.println(outcome.get());
        }
    }

    private static String outcome(String topic, String folder, String[] fields) {
        try {
            return "read\t" + visit(settings(folder, fields), topic, fields[0]);
        } catch (Exception error) {
            Throwable cause = error instanceof ExecutionException ? error.getCause() : error;
            return "refused\t" + (cause + " " + cause.getCause()).replace('\n', ' ');
        }
    }

    private static String visit(Properties settings, String topic, String value) throws Exception {
        long offset;
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            offset = producer.send(new ProducerRecord<>(topic, 0, null, value)).get().offset();
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, offset);
            while (true) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
                    return record.value();
                }
            }
        }
    }

    private static Properties settings(String folder, String[] fields) {
        String authority = fields[4], identity = fields[5], mechanism = fields[6];
        // PEM came with 2.7.
        boolean readsPem = ProducerConfig.configNames().contains("ssl.keystore.key");
        Properties settings = new Properties();
        settings.put("bootstrap.servers", fields[1]);
        settings.put("max.block.ms", fields[2] + "000");
        settings.put("security.protocol", fields[3]);
        for (String[] store : new String[][] {{"ssl.truststore.", authority}, {"ssl.keystore.", identity}}) {
            if (!store[1].isEmpty()) {
                settings.put(store[0] + "type", readsPem ? "PEM" : "PKCS12");
                settings.put(store[0] + "location", folder + "/" + store[1] + (readsPem ? ".pem" : ".p12"));
                if (!readsPem) {
                    settings.put(store[0] + "password", STORE_PASSWORD);
                }
            }
        }
        if (!mechanism.isEmpty()) {
            String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
            settings.put("sasl.mechanism", mechanism);
            settings.put("sasl.jaas.config",
                    "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";"
                            .formatted(module, fields[7], fields[8]));
        }
        return settings;
    }
}
