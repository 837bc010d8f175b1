package org.jobcast.client;

import java.time.Duration;
import java.util.List;
import java.util.Optional;

/** A queue, with its limits and the waits of its recent jobs. */
public record QueueStatus(
        String name,
        Counts counts,
        Optional<Duration> longest,
        Optional<Integer> mostCpus,
        boolean isDefault,
        List<WaitStatistics> waits) {

    static QueueStatus read(Fields fields) {
        return new QueueStatus(
                fields.text("name").orElseThrow(),
                fields.object("counts", Counts::read).orElseThrow(),
                fields.duration("longest_s"),
                fields.count("most_cpus"),
                fields.flag("is_default"),
                fields.objects("waits", WaitStatistics::read));
    }
}
