package org.jobcast.client;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;

/** One object of a reply. A field of the wrong type throws ClassCastException. */
record Fields(Map<?, ?> values) {
    static Fields of(Object value) {
        return new Fields((Map<?, ?>) value);
    }

    static <T> List<T> each(Object list, Function<Fields, T> read) {
        return ((List<?>) list).stream().map(Fields::of).map(read).toList();
    }

    Optional<String> text(String name) {
        return Optional.ofNullable((String) values.get(name));
    }

    List<String> texts(String name) {
        return ((List<?>) values.get(name)).stream().map(String.class::cast).toList();
    }

    boolean flag(String name) {
        return Boolean.TRUE.equals(values.get(name));
    }

    Optional<Double> number(String name) {
        return Optional.ofNullable((Double) values.get(name));
    }

    Optional<Integer> count(String name) {
        return number(name).map(Double::intValue);
    }

    Optional<Duration> duration(String name) {
        return number(name).map(seconds -> Duration.ofMillis(Math.round(seconds * 1000)));
    }

    Optional<Instant> instant(String name) {
        return duration(name).map(Instant.EPOCH::plus);
    }

    <T> Optional<T> object(String name, Function<Fields, T> read) {
        return Optional.ofNullable(values.get(name)).map(Fields::of).map(read);
    }

    <T> List<T> objects(String name, Function<Fields, T> read) {
        return each(values.get(name), read);
    }
}
