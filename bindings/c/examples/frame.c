/* `frame ADDRESS` times a frame among the 1,000 walkers of the world "crowd". It needs POSIX. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <palmier.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CROWD = 1000, WARM_UP = 120, TIMED = 600, FRAME_MICROSECONDS = 16667 };

static volatile double sum;

static void check(PalmierStatus status) {
    if (status != PALMIER_OK) {
        fprintf(stderr, "%s\n", palmier_last_error());
        exit(1);
    }
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/* Plays one frame, sleeps for the rest of it, and returns how long the playing took. */
static double frame(PalmierWorld world, PalmierEntity me, int number, PalmierView *view) {
    double start = microseconds(), total = 0;
    PalmierEvent event;
    check(palmier_move_to(world, me, (PalmierVector){sin(number / 60.0), 0, 0}));
    while (palmier_poll(world, 0, &event) == PALMIER_OK)
        continue;
    check(palmier_visible(world, me, view));
    for (size_t i = 0; i < view->count; i++)
        total += view->entities[i].position.x;
    sum = total;
    double took = microseconds() - start;
    nanosleep(&(struct timespec){.tv_nsec = (long)fmax(0, FRAME_MICROSECONDS - took) * 1000}, NULL);
    return took;
}

static int compare(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: frame ADDRESS\n", stderr);
        return 1;
    }
    PalmierWorld world;
    PalmierEntity me;
    PalmierView view;
    PalmierSpawn spawn = {.protocol = "walker", .name = "observer", .sees.radius = 200};
    double times[WARM_UP + TIMED];
    check(palmier_start(&(PalmierOptions){.name = "crowd", .bootstrap = argv[1]}, &world));
    check(palmier_from_json("{\"health\": 100, \"animation\": 0}", &spawn.state));
    check(palmier_spawn(world, &spawn, &me));
    for (size_t known = 0; known < CROWD;) {
        frame(world, me, 0, &view);
        known = 0;
        for (size_t i = 0; i < view.count; i++)
            known += view.entities[i].state.data != NULL;
    }
    for (int i = 0; i < WARM_UP + TIMED; i++)
        times[i] = frame(world, me, i, &view);
    qsort(times + WARM_UP, TIMED, sizeof *times, compare);
    printf("%.1f %zu\n", times[WARM_UP + TIMED / 2], view.count);
    check(palmier_close(world));
    return 0;
}
