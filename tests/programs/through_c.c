/* The native method of Workload.java: it spends some time in C, and then calls Java. */
#include <jni.h>

JNIEXPORT jlong Java_example_Workload_throughC(JNIEnv *env, jclass class, jlong x);

static __attribute__((noinline)) jlong c_burn(jlong x)
{
    for (volatile int i = 0; i < 10000; i++)
        x ^= i;
    return x;
}

jlong Java_example_Workload_throughC(JNIEnv *env, jclass class, jlong x)
{
    const jmethodID method = (*env)->GetStaticMethodID(env, class, "calledBack", "(J)J");
    return (*env)->CallStaticLongMethod(env, class, method, c_burn(x)) ^ 1;
}
