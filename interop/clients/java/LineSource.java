import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A Kafka Connect source that sends each line of a small, growing "file" to a "topic". */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings;

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public void start(Map<String, String> given) {
        settings = given;
    }

    @Override
    public Class<Reader> taskClass() {
        return Reader.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int maxTasks) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    public static final class Reader extends SourceTask {
        private Map<String, String> file;
        private String topic;
        private int position;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> settings) {
            file = Map.of("file", settings.get("file"));
            topic = settings.get("topic");
            Map<String, Object> stored = context.offsetStorageReader().offset(file);
            position = stored == null ? 0 : ((Number) stored.get("position")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(100);
            byte[] bytes;
            try {
                bytes = Files.readAllBytes(Path.of(file.get("file")));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            List<SourceRecord> records = new ArrayList<>();
            for (int end = position; end < bytes.length; end++) {
                if (bytes[end] == '\n') {
                    String line = new String(bytes, position, end - position, StandardCharsets.UTF_8);
                    position = end + 1;
                    records.add(new SourceRecord(file, Map.of("position", position), topic, Schema.STRING_SCHEMA, line));
                }
            }
            return records;
        }

        @Override
        public void stop() {}
    }
}
