// The work of job.py.
import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.*;
import java.util.zip.Deflater;

public class Job {
  static final Map<Integer, List<String>> cache = new HashMap<>();

  static String makeRequest(int id) {
    StringBuilder text = new StringBuilder().append(id);
    for (int i = 0; i < 20; ++i) text.append(";item-").append(id + i).append('=').append(i * 1.5);
    return text.toString();
  }

  static int handle(String text) {
    String[] fields = text.split(";");
    List<String> names = new ArrayList<>();
    double total = 0;
    for (int i = 1; i < fields.length; ++i) {
      String[] item = fields[i].split("=");
      names.add(item[0].toUpperCase());
      total += Double.parseDouble(item[1]);
    }
    Collections.sort(names);
    cache.put(Integer.parseInt(fields[0]) % 5000, names);
    Deflater deflater = new Deflater(1);
    deflater.setInput((total + " " + String.join(" ", names)).getBytes());
    deflater.finish();
    int bytes = deflater.deflate(new byte[1024]);
    deflater.end();
    return bytes;
  }

  public static void main(String[] arguments) {
    OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    System.out.println("ready");
    for (Scanner input = new Scanner(System.in); input.hasNextInt(); ) {
      int requests = input.nextInt();
      long began = system.getProcessCpuTime();
      for (int id = 0; id < requests; ++id) handle(makeRequest(id));
      System.out.println((system.getProcessCpuTime() - began) / 1e9);
    }
  }
}
