import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * The Kafka Streams application of docs/guides/streams.md. It reads "ACCOUNT,CENTS" from the topic
 * payments, and writes each account's running total for each minute to the topic totals. Arguments
 * are Streams settings, as key=value.
 */
public final class PaymentTotals {
    private PaymentTotals() {}

    private static Topology topology() {
        var builder = new StreamsBuilder();
        builder.stream("payments", Consumed.with(Serdes.String(), Serdes.String()))
                .mapValues(payment -> payment.split(","))
                .map((id, fields) -> KeyValue.pair(fields[0], Long.parseLong(fields[1])))
                .groupByKey(Grouped.with("by-account", Serdes.String(), Serdes.Long()))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
                .reduce(Long::sum, Materialized.as("totals"))
                .toStream((windowed, cents) -> windowed.key() + "@" + windowed.window().startTime())
                .mapValues(cents -> cents.toString())
                .to("totals", Produced.with(Serdes.String(), Serdes.String()));
        return builder.build();
    }

    public static void main(String[] arguments) {
        var settings = new Properties();
        settings.put("application.id", "payment-totals");
        settings.put("processing.guarantee", "exactly_once_v2");
        for (String argument : arguments) {
            String[] setting = argument.split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        var streams = new KafkaStreams(topology(), settings);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
