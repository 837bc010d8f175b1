package org.jobcast.client;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/**
 * Asks a jobcast service. One client may be shared between threads.
 *
 * <p>Each method throws {@link JobcastException} if the service refuses, and another {@link IOException} if it cannot
 * be reached.
 */
public final class JobcastClient {
    private static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(30);

    private final String root;
    private final Map<String, String> headers;
    private final Duration timeout;
    private final HttpClient http;

    /** As in {@code https://hpc.example.org/jobcast}. Without a scheme it is https, except on loopback. */
    public JobcastClient(URI address) {
        this(address, Map.of(), DEFAULT_TIMEOUT);
    }

    /** The headers go with every request, to sign in at the site's proxy. No redirect is followed. */
    public JobcastClient(URI address, Map<String, String> headers, Duration timeout) {
        String written = address.toString();
        boolean isLoopback = written.matches("(localhost|127(\\.[0-9]+){3})(:[0-9]+)?(/.*)?");
        String scheme = written.contains("://") ? "" : isLoopback ? "http://" : "https://";
        this.root = scheme + written.replaceAll("/+$", "") + "/api/v1/";
        this.headers = Map.copyOf(headers);
        this.timeout = timeout;
        this.http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).connectTimeout(timeout).build();
    }

    public List<SystemStatus> systems() throws IOException {
        return send(request("systems"), reply -> Fields.each(reply, SystemStatus::read));
    }

    public List<QueueStatus> queues(String system) throws IOException {
        return send(request(system, "queues"), reply -> Fields.each(reply, QueueStatus::read));
    }

    public List<TrackRecord> trackRecord(String system) throws IOException {
        return send(request(system, "track-record"), reply -> Fields.each(reply, TrackRecord::read));
    }

    public WaitingJobs waiting(String system, int offset, int limit) throws IOException {
        String path = "jobs?offset=" + offset + "&limit=" + limit;
        return send(request(system, path), reply -> WaitingJobs.read(Fields.of(reply)));
    }

    /** The wait, start and finish of a job, with 90% intervals. */
    public JobForecast job(String system, String job) throws IOException {
        return forecast(system, job, "");
    }

    /** The confidence is a share from 0.01 to 0.99. */
    public JobForecast job(String system, String job, double confidence) throws IOException {
        return forecast(system, job, "?confidence=" + confidence);
    }

    /** Also gives the chance that the job has started, and finished, by a time. */
    public JobForecast job(String system, String job, double confidence, Instant by) throws IOException {
        return forecast(system, job, "?confidence=" + confidence + "&by=" + by.getEpochSecond());
    }

    /** Queues by when the job would start, soonest first, and then those that cannot take it. */
    public List<QueueForecast> would(HypotheticalJob job) throws IOException {
        HttpRequest.Builder request = request("forecasts/hypothetical")
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(job.toJson()));
        return send(request, reply -> Fields.of(reply).objects("queues", QueueForecast::read));
    }

    private JobForecast forecast(String system, String job, String query) throws IOException {
        return send(request(system, "jobs/" + segment(job) + query), reply -> JobForecast.read(Fields.of(reply)));
    }

    private HttpRequest.Builder request(String system, String path) {
        return request("systems/" + segment(system) + "/" + path);
    }

    private HttpRequest.Builder request(String path) {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(root + path)).timeout(timeout);
        headers.forEach(request::header);
        return request;
    }

    private <T> T send(HttpRequest.Builder request, Function<Object, T> read) throws IOException {
        HttpResponse<String> response;
        try {
            response = http.send(request.build(), HttpResponse.BodyHandlers.ofString(StandardCharsets.UTF_8));
        } catch (ConnectException wordless) {
            ConnectException named = new ConnectException("cannot connect to " + root);
            named.initCause(wordless);
            throw named;
        } catch (InterruptedException interruption) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("interrupted while asking " + root);
        }
        int status = response.statusCode();
        try {
            Object reply = Json.read(response.body());
            if (status != 200) {
                throw new JobcastException(status, Fields.of(reply).text("error").orElseThrow(), null);
            }
            return read.apply(reply);
        } catch (RuntimeException unreadable) {
            throw new JobcastException(status, root + " answered " + status + ", but not as jobcast does", unreadable);
        }
    }

    private static String segment(String name) {
        return URLEncoder.encode(name, StandardCharsets.UTF_8).replace("+", "%20");
    }
}
