import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Kafka's Java client behind the command line that interop/README.md describes. It keeps to calls
 * that 2.2.1 and 4 both have, and is compiled against each.
 */
public final class Client {
    private static final String NULL = "<null>";
    private static final Duration POLL = Duration.ofMillis(100);

    private Client() {}

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[1]);
        String topic = arguments[2];
        switch (arguments[0]) {
            case "produce" -> produce(settings, topic, arguments[3]);
            case "consume" -> consume(settings, topic, Integer.parseInt(arguments[3]));
            case "member" -> member(settings, topic, arguments[3], arguments[4]);
            case "copy" -> Copier.copy(arguments[1], topic, Integer.parseInt(arguments[3]));
            case "visit" -> Visitor.visitAll(topic, arguments[3]);
            default -> throw new IllegalArgumentException("unknown command " + arguments[0]);
        }
    }

    private static void produce(Properties settings, String topic, String codec)
            throws ExecutionException, InterruptedException {
        settings.put("compression.type", codec);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> sends = new ArrayList<>();
            input.lines().forEach(line -> sends.add(producer.send(parse(topic, line))));
            for (Future<RecordMetadata> send : sends) {
                RecordMetadata place = send.get();
                print("acked", place.partition(), place.offset());
            }
        }
    }

    private static void consume(Properties settings, String topic, int count) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(partition -> new TopicPartition(topic, partition.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            int printed = 0;
            while (printed < count) {
                printed += pollAndPrint(consumer);
            }
        }
    }

    private static void member(Properties settings, String topic, String group, String protocol) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", protocol);
        } else {
            settings.put("heartbeat.interval.ms", "200");
        }
        Thread input = new Thread(Client::awaitEndOfInput);
        input.setDaemon(true);
        input.start();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic), new Announcer());
            while (input.isAlive()) {
                pollAndPrint(consumer);
            }
        }
    }

    private static final class Announcer implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(partition -> print("assigned", partition.partition()));
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            partitions.forEach(partition -> print("revoked", partition.partition()));
        }
    }

    private static void awaitEndOfInput() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    private static ProducerRecord<String, String> parse(String topic, String line) {
        String[] fields = line.split("\t", -1);
        var record = new ProducerRecord<>(
                topic, null, Long.parseLong(fields[0]), nullable(fields[1]), nullable(fields[2]));
        for (int index = 3; index < fields.length; index++) {
            String[] header = fields[index].split("=", 2);
            record.headers().add(header[0], header[1].getBytes(StandardCharsets.UTF_8));
        }
        return record;
    }

    private static int pollAndPrint(KafkaConsumer<String, String> consumer) {
        var records = consumer.poll(POLL);
        for (ConsumerRecord<String, String> record : records) {
            List<Object> fields = new ArrayList<>(List.of(
                    "record", record.partition(), record.offset(), record.timestamp(),
                    printable(record.key()), printable(record.value())));
            record.headers().forEach(header ->
                    fields.add(header.key() + "=" + new String(header.value(), StandardCharsets.UTF_8)));
            print(fields.toArray());
        }
        return records.count();
    }

    private static String nullable(String field) {
        return field.equals(NULL) ? null : field;
    }

    private static String printable(String field) {
        return field == null ? NULL : field;
    }

    private static void print(Object... fields) {
        System.out.println(Arrays.stream(fields).map(String::valueOf).collect(Collectors.joining("\t")));
    }
}
