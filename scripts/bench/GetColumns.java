// For clients.py: prints the median milliseconds of JDBC's getColumns, for one table and then for all.
// usage: java -cp postgresql.jar GetColumns.java URL TABLES

import java.net.URI;
import java.sql.*;
import java.util.Arrays;
import java.util.function.IntFunction;

public class GetColumns {
  static final int COLUMNS = 10;

  static double medianMs(Connection db, int runs, IntFunction<String> pattern, int tables) throws SQLException {
    double[] times = new double[runs];
    for (int run = 0; run < runs; run++) {
      long start = System.nanoTime();
      int count = 0;
      try (ResultSet found = db.getMetaData().getColumns(null, "public", pattern.apply(run), "%")) {
        while (found.next()) count++;
      }
      times[run] = (System.nanoTime() - start) / 1e6;
      if (count != tables * COLUMNS) throw new AssertionError("got " + count + " columns");
    }
    Arrays.sort(times);
    return times[runs / 2];
  }

  public static void main(String[] args) throws SQLException {
    URI url = URI.create(args[0]);
    int tables = Integer.parseInt(args[1]);
    String[] login = (url.getUserInfo() + ":").split(":", -1);
    String address = "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath();
    try (Connection db = DriverManager.getConnection(address, login[0], login[1])) {
      System.out.println(medianMs(db, 100, run -> "t" + run * 37 % tables, 1));
      System.out.println(medianMs(db, 21, run -> "%", tables));
    }
  }
}
