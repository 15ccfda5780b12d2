package example;

import java.io.DataInputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.function.LongUnaryOperator;

/** Workload SECONDS ACT...: performs each act for that long, on a thread of the act's name. */
public class Workload {
    static final Object MONITOR = new Object();
    static volatile long sink;
    static long duration;

    static long burn(long x, long rounds) {
        for (long i = 0; i < rounds; i++) {
            x = x * 6364136223846793005L + (x >>> 29);
        }
        return x;
    }

    static long sixty(long x) {
        return burn(x, 6000) + 6;
    }

    static long thirty(long x) {
        return burn(x, 3000) + 3;
    }

    static long ten(long x) {
        return burn(x, 1000) + 1;
    }

    static void shares() {
        sink = ten(thirty(sixty(sink)));
    }

    /** Once it is inlined with a constant, the JVM can stop a thread only after its loop. */
    static long count(long x, int rounds) {
        for (int i = 0; i < rounds; i++) {
            x = x * 31 + (x >>> 7);
        }
        return x;
    }

    static void counted() {
        sink = count(count(sink, 3000), 2000);
    }

    /** Most of its time goes into entering and leaving frames. */
    static int fibonacci(int n) {
        return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }

    static native long throughC(long x);

    static long calledBack(long x) {
        return burn(x, 20000);
    }

    static void jni() {
        sink = throughC(sink);
    }

    /** Allocation, copying, exceptions and calls through interfaces all go through stubs. */
    static void stubs() {
        List<String> words = new ArrayList<>();
        for (int i = 0; i < 200; i++) {
            words.add(Long.toString(burn(sink + i, 2), 36));
        }
        words.sort(Comparator.comparing(String::length).thenComparing(Comparator.naturalOrder()));
        sink += Arrays.copyOf(new long[20000], 30000).length + Math.pow(sink & 255, 1.5);
        try {
            sink += Integer.parseInt(words.get(0));
        } catch (NumberFormatException expected) {
            sink++;
        }
    }

    static final String[] TEXTS = {String.format("%300s", "x"), String.format("%300s", "y")};

    static void compare() {
        sink += TEXTS[(int) sink & 1].compareTo(TEXTS[~(int) sink & 1]);
    }

    /** A large program, whose code the JVM compiles and throws away all the while. */
    static void javac() {
        javax.tools.ToolProvider.getSystemJavaCompiler().run(
                null, null, null, "-d", System.getProperty("to"), System.getProperty("source"));
    }

    static final RuntimeException THROWN = new IllegalStateException();

    static void thrower(int depth) {
        if (depth == 0) {
            throw THROWN;
        }
        thrower(depth - 1);
    }

    static void catcher() {
        try {
            thrower(4);
        } catch (IllegalStateException expected) {
            sink++;
        }
    }

    /** Each copy of it has another number in its name, and a loader of its own. */
    public static class Made00000 implements LongUnaryOperator {
        public long applyAsLong(long x) {
            for (long i = 0; i < 500; i++) {
                x = x * 6364136223846793005L + (x >>> 29);
            }
            return x;
        }
    }

    static class Maker extends ClassLoader {
        LongUnaryOperator make(int number) throws Exception {
            try (DataInputStream in = new DataInputStream(
                    Workload.class.getResourceAsStream("Workload$Made00000.class"))) {
                byte[] bytes = new byte[in.available()];
                in.readFully(bytes);
                bytes = new String(bytes, StandardCharsets.ISO_8859_1)
                        .replace("Made00000", "Made" + (10000 + number % 90000))
                        .getBytes(StandardCharsets.ISO_8859_1);
                return (LongUnaryOperator) defineClass(null, bytes, 0, bytes.length)
                        .getConstructor().newInstance();
            }
        }
    }

    static int made;

    /**
     * Prints when each class ran. A collection unloads it, so the next can take its addresses. Most
     * are gone before their samples are unwound, and every fourth lasts.
     */
    static void generated() throws Exception {
        LongUnaryOperator operator = new Maker().make(++made);
        long from = System.nanoTime();
        while (System.nanoTime() - from < (made % 4 == 0 ? duration * 4 / 5 : duration / 20)) {
            for (int i = 0; i < 20; i++) {
                sink = operator.applyAsLong(sink);
            }
        }
        System.out.println(operator.getClass().getName() + " " + from + " " + System.nanoTime());
        operator = null;
        System.gc();
    }

    static long retired(long x) {
        return burn(x, x & 2047) + 2;
    }

    static long mix(long x) {
        sink = (x ^ x >>> 7) * 6364136223846793005L;
        return sink++;
    }

    /** Its own work comes just before that of a method which is inlined in it. */
    static long choose(long x, int share) {
        for (int i = 0; i < 64; i++) {
            x = mix(x) + i;
        }
        return (x >>> 40 & 7) < share ? retired(x) : x;
    }

    /** The thread "trained" gets the method compiled, and "untaken" never takes its branch. */
    static void choices(int share) {
        for (int i = 0; i < 1000; i++) {
            sink = choose(sink, share);
        }
    }

    static void holdMonitor() {
        synchronized (MONITOR) {
            Thread victim = new Thread(Workload::wantMonitor, "victim");
            victim.start();
            while (victim.getState() != Thread.State.BLOCKED) {
                Thread.yield();
            }
            for (long end = System.nanoTime() + duration; System.nanoTime() < end;) {
                sink = burn(sink, 20000);
            }
        }
    }

    static void wantMonitor() {
        synchronized (MONITOR) {
            sink++;
        }
    }

    /** After enough calls to be compiled, it waits for a byte of input, deep in calls. */
    static int nested(int depth, boolean waits) throws Exception {
        if (depth > 0) {
            return step(depth, waits) + 1;
        }
        if (waits) {
            System.out.println("waiting");
            sink = System.in.read();
        }
        return 0;
    }

    static int step(int depth, boolean waits) throws Exception {
        return nested(depth - 1, waits) * 3;
    }

    /** Once it gets a byte, it prints the nanoseconds that it ran, and those that it lost. */
    static long interrupted(int depth) throws Exception {
        if (depth > 0) {
            return interrupted(depth - 1) + 1;
        }
        sink = System.in.read();
        long began = System.nanoTime(), last = began, lost = 0, away = 0;
        while (last - began < duration) {
            long gap = System.nanoTime() - last;
            /* Less is its own work, and more is another task's turn. */
            lost += gap > 2000 && gap <= 200000 ? gap : 0;
            away += gap > 200000 ? gap : 0;
            last += gap;
        }
        System.out.println((last - began - away) + " " + lost);
        return 0;
    }

    static void perform(String act) throws Exception {
        for (long end = System.nanoTime() + duration; System.nanoTime() < end;) {
            switch (act) {
                case "shares": shares(); break;
                case "counted": counted(); break;
                case "compare": for (int i = 0; i < 99; i++) { compare(); } break;
                case "javac": javac(); break;
                case "calls": sink = fibonacci(18); break;
                case "jni": jni(); break;
                case "stubs": stubs(); break;
                case "generated": generated(); break;
                case "trained": choices(7); break;
                case "untaken": choices(0); break;
                case "throws": catcher(); break;
                case "monitor": holdMonitor(); break;
                case "nested": sink = nested(5, false); break;
                case "interrupted": sink = interrupted(45); return;
                case "stay": System.out.println("staying"); sink = System.in.read(); return;
                default: Thread.sleep(10);
            }
        }
        if (act.equals("nested")) {
            nested(5, true);
        }
    }

    public static void main(String[] arguments) throws Exception {
        duration = (long) (Double.parseDouble(arguments[0]) * 1e9);
        for (String act : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            if (act.equals("jni")) {
                System.load(System.getProperty("library"));
            }
            Thread thread = new Thread(() -> {
                try {
                    perform(act);
                } catch (Exception failure) {
                    throw new IllegalStateException(failure);
                }
            }, act);
            thread.start();
            thread.join();
        }
    }
}
