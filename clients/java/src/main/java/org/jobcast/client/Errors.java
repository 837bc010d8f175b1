package org.jobcast.client;

import java.time.Duration;

/** The absolute errors of forecast starts. */
public record Errors(
        Duration median,
        Duration mean) {

    static Errors read(Fields fields) {
        return new Errors(
                fields.duration("median_s").orElseThrow(),
                fields.duration("mean_s").orElseThrow());
    }
}
