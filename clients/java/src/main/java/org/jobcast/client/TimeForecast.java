package org.jobcast.client;

import java.time.Instant;
import java.util.Optional;

/**
 * When something is forecast to happen: the median, an interval, and the chance by a time if one was asked about.
 */
public record TimeForecast(
        Instant median,
        Instant low,
        Instant high,
        Optional<Double> chanceBy) {

    static TimeForecast read(Fields fields) {
        return new TimeForecast(
                fields.instant("time").orElseThrow(),
                fields.instant("low").orElseThrow(),
                fields.instant("high").orElseThrow(),
                fields.number("chance_by"));
    }
}
