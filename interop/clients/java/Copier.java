import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The copy command of interop/README.md. Like Client, it is compiled against 2.2.1 and 4. */
final class Copier {
    private Copier() {}

    static void copy(String bootstrap, String topic, int count) throws ReflectiveOperationException {
        var reading = new Properties();
        reading.putAll(Map.of(
                "bootstrap.servers", bootstrap, "group.id", topic, "auto.offset.reset", "earliest",
                "enable.auto.commit", "false", "isolation.level", "read_committed", "max.poll.records", "10"));
        var writing = new Properties();
        writing.putAll(Map.of("bootstrap.servers", bootstrap, "transactional.id", topic));
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
                var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of(topic));
            int copied = 0;
            int transactions = 0;
            while (copied < count) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (records.isEmpty()) {
                    continue;
                }
                producer.beginTransaction();
                Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
                for (ConsumerRecord<String, String> record : records) {
                    producer.send(new ProducerRecord<>(topic + "-copy", record.partition(), null, record.value()));
                    offsets.put(new TopicPartition(topic, record.partition()), new OffsetAndMetadata(record.offset() + 1));
                }
                sendOffsets(producer, offsets, consumer, topic);
                producer.flush();
                if (++transactions % 3 == 0) {
                    producer.abortTransaction();
                    records.partitions().forEach(each -> consumer.seek(each, records.records(each).get(0).offset()));
                } else {
                    producer.commitTransaction();
                    copied += records.count();
                }
            }
        }
    }

    /** 2.2.1 takes only the group's name here, and 4 only the consumer's group metadata. */
    private static void sendOffsets(
            KafkaProducer<?, ?> producer, Map<TopicPartition, OffsetAndMetadata> offsets,
            KafkaConsumer<?, ?> consumer, String groupName) throws ReflectiveOperationException {
        Object group;
        try {
            group = KafkaConsumer.class.getMethod("groupMetadata").invoke(consumer);
        } catch (NoSuchMethodException oldest) {
            group = groupName;
        }
        KafkaProducer.class.getMethod("sendOffsetsToTransaction", Map.class, group.getClass())
                .invoke(producer, offsets, group);
    }
}
