import java.io.File;
import java.io.FileOutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** HDFS, and YARN with two node managers, on loopback. Writes their settings to FOLDER/conf, and runs until killed. */
public class MiniCluster {
  public static void main(String[] arguments) throws Exception {
    File folder = new File(arguments[0]);
    System.setProperty("test.build.data", folder.getPath());
    Configuration settings = new YarnConfiguration();
    settings.set("yarn.scheduler.capacity.root.queues", "default");
    settings.set("yarn.scheduler.capacity.root.default.capacity", "100");
    settings.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1.0");
    settings.set("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100");
    settings.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "8192");
    settings.set("yarn.nodemanager.vmem-check-enabled", "false");
    settings.set("yarn.nodemanager.bind-host", "127.0.0.1");
    settings.set("yarn.resourcemanager.bind-host", "127.0.0.1");
    MiniDFSCluster hdfs = new MiniDFSCluster.Builder(settings, new File(folder, "hdfs")).build();
    hdfs.waitActive();
    MiniYARNCluster yarn = new MiniYARNCluster("yarn", 2, 1, 1);
    yarn.init(settings);
    yarn.start();
    if (!yarn.waitForNodeManagersToConnect(60_000)) {
      throw new IllegalStateException("the node managers did not connect");
    }
    Configuration forClients = new Configuration(yarn.getConfig());
    forClients.unset("net.topology.node.switch.mapping.impl"); // a class that only the minicluster has
    new File(folder, "conf").mkdirs();
    for (String name : new String[] {"core-site.xml", "yarn-site.xml"}) {
      try (FileOutputStream file = new FileOutputStream(new File(folder, "conf/" + name))) {
        forClients.writeXml(file);
      }
    }
    System.out.println("Ready at " + hdfs.getURI());
    Thread.sleep(Long.MAX_VALUE);
  }
}
