package org.jobcast.client;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Optional;

/**
 * A job that was submitted. It has a wait and a start only while it is pending and can start; otherwise {@code why}
 * or {@code state} tells the cause.
 */
public record JobForecast(
        String system,
        String job,
        Instant asOf,
        boolean stale,
        Optional<String> queue,
        String state,
        Optional<Integer> position,
        Instant submit,
        Optional<Integer> cpus,
        Optional<Duration> limit,
        Optional<Instant> started,
        Optional<Instant> ended,
        Optional<Instant> schedulerStart,
        Optional<Wait> waitTime,
        Optional<TimeForecast> start,
        Optional<TimeForecast> finish,
        Optional<String> why,
        List<String> reasons) {

    static JobForecast read(Fields fields) {
        return new JobForecast(
                fields.text("system").orElseThrow(),
                fields.text("job").orElseThrow(),
                fields.instant("as_of").orElseThrow(),
                fields.flag("stale"),
                fields.text("queue"),
                fields.text("state").orElseThrow(),
                fields.count("position"),
                fields.instant("submit").orElseThrow(),
                fields.count("cpus"),
                fields.duration("limit_s"),
                fields.instant("started"),
                fields.instant("ended"),
                fields.instant("scheduler_start"),
                fields.object("wait", Wait::read),
                fields.object("start", TimeForecast::read),
                fields.object("finish", TimeForecast::read),
                fields.text("why"),
                fields.texts("reasons"));
    }
}
