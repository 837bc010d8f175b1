package org.jobcast.client;

import java.time.Duration;

/** How long from the reply until a start. */
public record Wait(
        Duration median,
        Duration low,
        Duration high) {

    static Wait read(Fields fields) {
        return new Wait(
                fields.duration("median_s").orElseThrow(),
                fields.duration("low_s").orElseThrow(),
                fields.duration("high_s").orElseThrow());
    }
}
