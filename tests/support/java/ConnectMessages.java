import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.json.JsonConverter;

/** Prints a name and a message on each line, as Kafka Connect's own converter writes it. */
public class ConnectMessages {
    static void print(String name, Map<String, String> settings, Schema schema, Object value) throws Exception {
        try (JsonConverter converter = new JsonConverter()) {
            converter.configure(settings, false);
            byte[] message = converter.fromConnectData("topic", schema, value);
            System.out.println(name + " " + (message == null ? "" : new String(message, "UTF-8")));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Schema card = SchemaBuilder.struct().optional().field("limit", Decimal.schema(0)).build();
        Schema anyScale = SchemaBuilder.struct().name("io.debezium.data.VariableScaleDecimal")
            .field("scale", Schema.INT32_SCHEMA).field("value", Schema.BYTES_SCHEMA).build();
        Schema payment = SchemaBuilder.struct().name("shop.Payment").optional()
            .field("id", Schema.INT64_SCHEMA)
            .field("amount", Decimal.schema(2))
            .field("fees", SchemaBuilder.array(Decimal.schema(3)))
            .field("rates", SchemaBuilder.map(Schema.STRING_SCHEMA, Decimal.schema(1)))
            .field("card", card)
            .field("at", Timestamp.SCHEMA)
            .field("day", Date.SCHEMA)
            .field("booked", SchemaBuilder.int64().name("io.debezium.time.MicroTimestamp"))
            .field("tax", anyScale)
            .field("extra", SchemaBuilder.string().name("io.debezium.data.Json"))
            .field("note", Schema.OPTIONAL_STRING_SCHEMA)
            .field("label", Schema.BOOLEAN_SCHEMA)
            .build();
        Struct row = new Struct(payment)
            .put("id", 9007199254740993L)
            .put("amount", new BigDecimal("-1234.56"))
            .put("fees", List.of(new BigDecimal("0.128")))
            .put("rates", Map.of("usd", new BigDecimal("1.1")))
            .put("card", new Struct(card).put("limit", new BigDecimal(5000)))
            .put("at", new java.util.Date(1709289000000L))
            .put("day", new java.util.Date(1709251200000L))
            .put("booked", 1709289000000001L)
            .put("tax", new Struct(anyScale).put("scale", 1).put("value", new byte[] {19}))
            .put("extra", "{\"tries\": 2}")
            .put("label", true);
        print("record", Map.of(), payment, row);
        print("numeric", Map.of("decimal.format", "NUMERIC"), payment, row);
        print("schemaless", Map.of(), null, Map.of("id", 1));
        print("null", Map.of(), payment, null);
        print("tombstone", Map.of(), null, null);

        Schema source = SchemaBuilder.struct().field("connector", Schema.STRING_SCHEMA).build();
        Schema event = SchemaBuilder.struct().name("shop.payments.Envelope")
            .field("before", payment).field("after", payment).field("source", source)
            .field("op", Schema.STRING_SCHEMA).field("ts_ms", Schema.OPTIONAL_INT64_SCHEMA).build();
        for (String op : List.of("r", "c", "u", "d", "t")) {
            Struct change = new Struct(event).put("op", op).put("ts_ms", 1L)
                .put("source", new Struct(source).put("connector", "postgresql"))
                .put("before", "ud".contains(op) ? row : null)
                .put("after", "rcu".contains(op) ? row : null);
            print(op, Map.of(), event, change);
            print(op + "-bare", Map.of("schemas.enable", "false", "decimal.format", "NUMERIC"), event, change);
        }
    }
}
