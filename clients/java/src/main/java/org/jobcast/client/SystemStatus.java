package org.jobcast.client;

import java.time.Instant;
import java.util.Optional;

/** A system. If it is stale, its feed has been quiet since {@code asOf}. */
public record SystemStatus(
        String name,
        String title,
        Optional<Instant> asOf,
        boolean stale,
        Optional<Counts> counts,
        Optional<Integer> totalCpus) {

    static SystemStatus read(Fields fields) {
        return new SystemStatus(
                fields.text("name").orElseThrow(),
                fields.text("title").orElseThrow(),
                fields.instant("as_of"),
                fields.flag("stale"),
                fields.object("counts", Counts::read),
                fields.count("total_cpus"));
    }
}
