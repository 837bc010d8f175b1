import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import org.jobcast.client.HypotheticalJob;
import org.jobcast.client.JobForecast;
import org.jobcast.client.JobcastClient;
import org.jobcast.client.JobcastException;
import org.jobcast.client.TimeForecast;
import org.jobcast.client.QueueForecast;

/** Makes each call once: {@code java -cp build/jobcast-client.jar examples/Tour.java URL SYSTEM JOB [LABEL...]}. */
public final class Tour {
    public static void main(String[] arguments) throws IOException {
        JobcastClient client = new JobcastClient(URI.create(arguments[0]));
        String[] labels = Arrays.copyOfRange(arguments, 3, arguments.length);
        try {
            showJob(client, arguments[1], arguments[2]);
            showSystems(client, arguments[1]);
            showRanking(client, labels);
        } catch (JobcastException refusal) {
            System.err.println(refusal.status() + ": " + refusal.getMessage());
            System.exit(1);
        }
    }

    private static void showJob(JobcastClient client, String system, String id) throws IOException {
        JobForecast job = client.job(system, id, 0.8, Instant.now().plus(Duration.ofDays(30)));
        print("job", job.job(), job.state(), job.queue().orElse("-"), job.cpus().orElse(0));
        job.start().ifPresent(start -> print("start", start.low(), start.median(), start.high()));
        job.start().flatMap(TimeForecast::chanceBy).ifPresent(chance -> print("chance in 30 days", chance));
        job.finish().ifPresent(finish -> print("finish", finish.low(), finish.median(), finish.high()));
    }

    private static void showSystems(JobcastClient client, String system) throws IOException {
        client.systems().forEach(one -> print("system", one.name(), one.stale() ? "stale" : "live"));
        client.queues(system).forEach(queue -> print("queue", queue.name(), queue.counts().waiting()));
        client.waiting(system, 0, 3).jobs().forEach(job -> print("waiting", job.job()));
        client.trackRecord(system).forEach(past -> print("record", past.queue().orElse("all"), past.coverage()));
    }

    private static void showRanking(JobcastClient client, String[] labels) throws IOException {
        for (QueueForecast one : client.would(new HypotheticalJob(2, Duration.ofHours(1)).inLabelledGroups(labels))) {
            print("would", one.system(), one.queue().orElse("-"), one.group().or(one::unavailable).orElse("-"));
        }
    }

    private static void print(Object... cells) {
        System.out.println(String.join("\t", Arrays.stream(cells).map(String::valueOf).toList()));
    }
}
