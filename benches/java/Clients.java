import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The race's loads that Kafka's Java client makes. Each line of input is a command, which is
 * answered with a count of records, so that one warm JVM serves every broker. Any failure ends it.
 */
public final class Clients {
    private static final Duration POLL = Duration.ofMillis(200);
    private static final Duration PATIENCE = Duration.ofMinutes(2);
    private static final long MILLISECOND = 1_000_000;

    private Clients() {}

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        var applications = new HashMap<String, Application>();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            String address = words[1];
            String topic = words[2];
            int[] numbers = List.of(words).stream().skip(3).mapToInt(Integer::parseInt).toArray();
            System.out.println(switch (words[0]) {
                case "open" -> {
                    applications.put(topic, new Application(address, topic, numbers[0], numbers[1], numbers[2]));
                    yield 0;
                }
                case "send" -> applications.get(topic).send(numbers[0], numbers[1], numbers[2]);
                case "close" -> applications.remove(topic).close();
                case "produce" -> produce(address, topic, numbers[0], numbers[1], numbers[2]);
                case "consume" -> consume(address, topic, numbers[0], numbers[1], numbers[2]);
                default -> throw new IllegalArgumentException(line);
            });
        }
        System.exit(0);
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private static KafkaProducer<byte[], byte[]> producer(String address, int lingerMs) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "enable.idempotence", true, "linger.ms", lingerMs);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private static KafkaConsumer<byte[], byte[]> consumer(String address, String group) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", address, "auto.offset.reset", "earliest"));
        if (group != null) {
            settings.put("group.id", group);
        }
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static byte[] value(int bytes) {
        byte[] value = new byte[bytes];
        new Random(0).nextBytes(value);
        return value;
    }

    /** A record's key is its number. */
    private static void send(KafkaProducer<byte[], byte[]> producer, String topic, long number, byte[] value) {
        byte[] key = ByteBuffer.allocate(Long.BYTES).putLong(number).array();
        producer.send(new ProducerRecord<>(topic, key, value), (metadata, error) -> {
            if (error != null) {
                fail(error);
            }
        });
    }

    /** Sends flat out, in bursts between which it looks at the clock. */
    private static long produce(String address, String topic, int valueBytes, int burst, int milliseconds) {
        byte[] value = value(valueBytes);
        long sent = 0;
        try (var producer = producer(address, 5)) {
            for (long start = System.nanoTime(); System.nanoTime() - start < milliseconds * MILLISECOND; ) {
                for (int index = 0; index < burst; index++) {
                    send(producer, topic, sent++, value);
                }
            }
        }
        return sent;
    }

    /** Reads the whole topic, which holds so many records, again and again. */
    private static long consume(String address, String topic, int valueBytes, int records, int milliseconds) {
        long read = 0;
        try (var consumer = consumer(address, null)) {
            var partitions = consumer.partitionsFor(topic).stream()
                    .map(partition -> new TopicPartition(topic, partition.partition()))
                    .toList();
            consumer.assign(partitions);
            for (long start = System.nanoTime(); System.nanoTime() - start < milliseconds * MILLISECOND; ) {
                consumer.seekToBeginning(partitions);
                for (long end = read + records; read < end; ) {
                    var polled = consumer.poll(PATIENCE);
                    require(!polled.isEmpty(), "the topic ended early");
                    for (ConsumerRecord<byte[], byte[]> record : polled) {
                        require(record.value().length == valueBytes, "a record has the wrong size");
                        read++;
                    }
                }
            }
        }
        return read;
    }

    private static void require(boolean condition, String complaint) {
        if (!condition) {
            throw new IllegalStateException(complaint);
        }
    }

    /** Producers that send at a fixed rate, and groups of one member that each read everything. */
    private static final class Application {
        private final String topic;
        private final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
        private final List<Group> groups = new ArrayList<>();
        private long sent;

        Application(String address, String topic, int producerCount, int groupCount, int lingerMs) {
            this.topic = topic;
            for (int index = 0; index < producerCount; index++) {
                producers.add(producer(address, lingerMs));
            }
            for (int index = 0; index < groupCount; index++) {
                groups.add(new Group(consumer(address, topic + "-" + index), topic));
            }
            groups.forEach(Thread::start);
        }

        /** Returns once every group has read all that was ever sent. */
        long send(int valueBytes, int rate, int count) {
            byte[] value = value(valueBytes);
            long start = System.nanoTime();
            for (long index = 1; index <= count; index++) {
                long early = start + index * 1000 * MILLISECOND / rate - System.nanoTime();
                if (early > 0) {
                    LockSupport.parkNanos(Math.max(early, MILLISECOND));
                }
                Clients.send(producers.get((int) (sent % producers.size())), topic, sent++, value);
            }
            producers.forEach(KafkaProducer::flush);
            groups.forEach(group -> group.verify(sent));
            return count;
        }

        long close() throws InterruptedException {
            producers.forEach(KafkaProducer::close);
            groups.forEach(group -> group.closing = true);
            for (Group group : groups) {
                group.join();
                group.verify(sent);
            }
            return sent;
        }
    }

    private static final class Group extends Thread {
        private final KafkaConsumer<byte[], byte[]> consumer;
        private final String topic;
        private volatile long read;
        private volatile long sumOfKeys;
        volatile boolean closing;

        Group(KafkaConsumer<byte[], byte[]> consumer, String topic) {
            this.consumer = consumer;
            this.topic = topic;
        }

        @Override
        public void run() {
            consumer.subscribe(List.of(topic));
            while (!closing) {
                var records = consumer.poll(POLL);
                long sum = sumOfKeys;
                for (ConsumerRecord<byte[], byte[]> record : records) {
                    sum += ByteBuffer.wrap(record.key()).getLong();
                }
                sumOfKeys = sum;
                read += records.count();
            }
            consumer.close();
        }

        /** The sum of the keys shows a duplicate that stands in for a lost record. */
        void verify(long sent) {
            for (long start = System.nanoTime(); read < sent && System.nanoTime() - start < PATIENCE.toNanos(); ) {
                LockSupport.parkNanos(MILLISECOND);
            }
            require(read == sent, sent + " records were sent, but a group read " + read);
            require(sumOfKeys == sent * (sent - 1) / 2, "a group read other records than were sent");
        }
    }
}
