package org.jobcast.client;

import java.util.List;
import java.util.Optional;

/** What a hypothetical job could expect of one queue. Without a start, {@code unavailable} tells why. */
public record QueueForecast(
        String system,
        Optional<String> queue,
        boolean stale,
        Optional<String> group,
        Optional<Wait> waitTime,
        Optional<TimeForecast> start,
        Optional<TimeForecast> finish,
        Optional<String> unavailable,
        List<String> reasons) {

    static QueueForecast read(Fields fields) {
        return new QueueForecast(
                fields.text("system").orElseThrow(),
                fields.text("queue"),
                fields.flag("stale"),
                fields.text("group"),
                fields.object("wait", Wait::read),
                fields.object("start", TimeForecast::read),
                fields.object("finish", TimeForecast::read),
                fields.text("unavailable"),
                fields.texts("reasons"));
    }
}
