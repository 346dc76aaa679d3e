// Caffeine's LoadingCache, in each process's memory.
//
// What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
// and `retry-storm`):
//
// - Every herd: Each process has its own cache, and fills it with one query.
// - `origin-down`, by default: `expireAfterWrite` drops the value, so a failed load has nothing to fall back
//   on.
// - `write-warm`, `write-race`, `write-after-outage`, `holder-pauses`: `invalidate` reaches only the process
//   that handled the write.
//
// With a refresh that comes before the expiry, users get the old value while it loads, and while loading
// fails.

import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.LoadingCache;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileWriter;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** Caffeine's LoadingCache, which keeps its values in this process. */
public class Shop {
  static final Map<String, String> ENV = System.getenv();
  static final LoadingCache<String, String> CACHE = settings().build(key -> loadTop());

  static Caffeine<Object, Object> settings() {
    long ttl = Long.parseLong(ENV.getOrDefault("TTL", "300"));
    var builder = Caffeine.newBuilder().maximumSize(10_000);
    if ("safest".equals(ENV.get("SETTINGS"))) {
      return builder.refreshAfterWrite(ttl, TimeUnit.SECONDS).expireAfterWrite(10, TimeUnit.MINUTES);
    }
    return builder.expireAfterWrite(ttl, TimeUnit.SECONDS);
  }

  static Connection connect() throws SQLException {
    String url = "jdbc:postgresql://%s:%s/%s".formatted(ENV.get("PGHOST"), ENV.get("PGPORT"), ENV.get("PGDATABASE"));
    return DriverManager.getConnection(url, ENV.get("PGUSER"), ENV.get("PGPASSWORD"));
  }

  /** The service's own count, with which the audit's is compared. */
  static void countLoad() throws IOException {
    try (var loads = new FileWriter(ENV.getOrDefault("LOADS", "/dev/null"), true)) {
      loads.write(System.currentTimeMillis() * 1000 + "\n");
    }
  }

  static String loadTop() throws IOException, SQLException {
    try (var database = connect()) {
      var query = database.prepareStatement(Files.readString(Path.of("../top.sql")));
      countLoad();
      var top = new StringJoiner("\n");
      for (var rows = query.executeQuery(); rows.next(); ) {
        top.add(rows.getString("name") + ": " + rows.getInt("price") + ", sold " + rows.getInt("sold"));
      }
      return top.toString();
    }
  }

  static void top(HttpExchange exchange) throws IOException {
    try (exchange) {
      byte[] body;
      try {
        body = CACHE.get("top").getBytes(StandardCharsets.UTF_8);
      } catch (RuntimeException failed) {
        exchange.sendResponseHeaders(500, -1);
        return;
      }
      exchange.sendResponseHeaders(200, body.length);
      exchange.getResponseBody().write(body);
    }
  }

  static void price(HttpExchange exchange) throws IOException {
    try (exchange; var database = connect()) {
      var update = database.prepareStatement(Files.readString(Path.of("../price.sql")).replace("$1", "?"));
      update.setInt(1, Integer.parseInt(exchange.getRequestURI().getQuery().replace("to=", "")));
      update.execute();
      CACHE.invalidate("top");
      exchange.sendResponseHeaders(204, -1);
    } catch (SQLException failed) {
      throw new IOException(failed);
    }
  }

  public static void main(String[] arguments) throws IOException, SQLException {
    // As a pool would at its start. Otherwise the first load pays for loading the driver.
    connect().close();
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(ENV.get("PORT"))), 1024);
    server.createContext("/top", Shop::top);
    server.createContext("/price", Shop::price);
    server.setExecutor(Executors.newFixedThreadPool(32));
    server.start();
  }
}
