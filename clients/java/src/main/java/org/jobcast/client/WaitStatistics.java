package org.jobcast.client;

import java.time.Duration;
import java.util.Map;
import java.util.stream.Collectors;

/** The waits of the jobs that started in a window. The percentiles are 0, 25, 50, 75, 90, 95 and 100. */
public record WaitStatistics(Duration window, int jobs, Duration mean, Map<Integer, Duration> percentiles) {

    static WaitStatistics read(Fields fields) {
        return new WaitStatistics(
                fields.duration("window_s").orElseThrow(),
                fields.count("jobs").orElseThrow(),
                fields.duration("mean_s").orElseThrow(),
                fields.object("percentiles_s", WaitStatistics::percentiles).orElseThrow());
    }

    private static Map<Integer, Duration> percentiles(Fields fields) {
        return fields.values().keySet().stream()
                .map(String.class::cast)
                .collect(Collectors.toUnmodifiableMap(Integer::valueOf, key -> fields.duration(key).orElseThrow()));
    }
}
