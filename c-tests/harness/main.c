/* Runs each chosen case in a process group of its own, under a time limit. */
#include <getopt.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "check.h"

struct options options = {.patience = 20 * SECOND, .seed = 1};
static bool verbose;
static int time_limit = 120;

static struct test_case {
    char name[128];
    const char *file;
    int line;
    void (*body)(void);
} cases[512];
static size_t case_count;

void add_case(const char *file, int line, const char *name, void (*body)(void)) {
    CHECK(case_count < COUNT_OF(cases));
    struct test_case *added = &cases[case_count++];
    const char *topic = basename(file);
    *added = (struct test_case){.file = file, .line = line, .body = body};
    snprintf(added->name, sizeof added->name, "%.*s/%s", (int)strcspn(topic, "."), topic, name);
}

static int by_position(const void *left, const void *right) {
    const struct test_case *a = left, *b = right;
    int order = strcmp(a->file, b->file);
    return order ? order : a->line - b->line;
}

static struct deferred {
    void (*action)(void *);
    void *argument;
    pid_t owner;
    struct deferred *next;
} *deferred;

void defer(void (*action)(void *), void *argument) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct deferred *added = malloc(sizeof *added);
    pthread_mutex_lock(&lock);
    *added = (struct deferred){action, argument, getpid(), deferred};
    deferred = added;
    pthread_mutex_unlock(&lock);
}

void clean_up(void) {
    for (struct deferred *step = deferred; step; step = step->next)
        if (step->action && step->owner == getpid()) step->action(step->argument);
    /* Memory goes last, once no adapter can write to it. */
    for (struct deferred *step; (step = deferred); free(step)) {
        deferred = step->next;
        if (!step->action) free(step->argument);
    }
}

void pass(void) {
    clean_up();
    exit(0);
}

enum outcome { PASSED, FAILED, LEFT_OUT };
enum { LEFT_OUT_STATUS = 77 };

void leave_out(const char *what) {
    printf("there is no %s\n", what);
    clean_up();
    exit(LEFT_OUT_STATUS);
}

void *allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    CHECK(memory);
    defer(NULL, memory);
    return memory;
}

/* Returns false if the time ran out first. */
static bool await_exit(pid_t child, const sigset_t *child_signal, int *status) {
    struct timespec limit = {.tv_sec = time_limit};
    while (waitpid(child, status, WNOHANG) == 0)
        if (sigtimedwait(child_signal, NULL, &limit) < 0) return false;
    return true;
}

static void print_indented(int log) {
    FILE *stream = fdopen(dup(log), "r");
    char line[1024];
    rewind(stream);
    while (fgets(line, sizeof line, stream)) printf("      %s", line);
    fclose(stream);
}

static enum outcome run(const struct test_case *test) {
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    FILE *log_file = tmpfile();
    CHECK(log_file);
    int log = fileno(log_file), status = 0;
    uint64_t start = now();
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_UNBLOCK, &child_signal, NULL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        fclose(log_file);
        test->body();
        pass();
    }
    bool finished = await_exit(child, &child_signal, &status);
    kill(-child, SIGKILL);
    if (!finished) waitpid(child, NULL, 0);

    enum outcome outcome = finished && status == 0 ? PASSED : FAILED;
    if (finished && WIFEXITED(status) && WEXITSTATUS(status) == LEFT_OUT_STATUS) outcome = LEFT_OUT;
    static const char *const words[] = {"ok   ", "FAIL ", "out  "};
    printf("%s %s (%.2f s)\n", words[outcome], test->name, (double)(now() - start) / SECOND);
    if (verbose || outcome != PASSED) print_indented(log);
    if (!finished) printf("      still running after %d s\n", time_limit);
    if (finished && WIFSIGNALED(status)) printf("      killed by a signal: %s\n", strsignal(WTERMSIG(status)));
    fclose(log_file);
    return outcome;
}

/* Runs a case in this very process. Under Valgrind every child then inherits its translated code. */
static void warm_up(const char *name) {
    for (size_t i = 0; i < case_count; i++)
        if (!strcmp(cases[i].name, name)) cases[i].body();
    clean_up();
}

static int usage(const char *program) {
    fprintf(stderr,
            "usage: %s ADAPTER [PATTERN] [OPTION...]   runs the cases that match a regular expression\n"
            "       %s --list [PATTERN]\n"
            "  --verbose      show what passing cases print\n"
            "  --patience S   seconds to wait for one event (20)\n"
            "  --timeout S    seconds that one case may take (120)\n"
            "  --count N      steps, cycles or writes of a stress case\n"
            "  --seed N       seed of the random choices (1)\n"
            "  --ignore TEXT  take no line that holds it for a message of the library's\n"
            "  --warm-up CASE run this case first, without forking\n",
            program, program);
    return 2;
}

int main(int argc, char **argv) {
    static const struct option known[] = {
        {"list", no_argument, NULL, 'l'},
        {"verbose", no_argument, NULL, 'v'},
        {"patience", required_argument, NULL, 'p'},
        {"timeout", required_argument, NULL, 't'},
        {"count", required_argument, NULL, 'c'},
        {"seed", required_argument, NULL, 's'},
        {"ignore", required_argument, NULL, 'i'},
        {"warm-up", required_argument, NULL, 'w'},
        {0},
    };
    const char *first = "";
    bool lists = false;
    setvbuf(stdout, NULL, _IOLBF, 0);
    qsort(cases, case_count, sizeof *cases, by_position);
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'l': lists = true; break;
        case 'i': options.ignored = optarg; break;
        case 'v': verbose = true; break;
        case 'p': options.patience = atoi(optarg) * SECOND; break;
        case 't': time_limit = atoi(optarg); break;
        case 'c': options.count = atol(optarg); break;
        case 's': options.seed = strtoull(optarg, NULL, 0); break;
        case 'w': first = optarg; break;
        default: return usage(argv[0]);
        }
    }
    if (!lists && !(options.adapter = argv[optind++])) return usage(argv[0]);
    static regex_t pattern;
    if (argc - optind > 1 || regcomp(&pattern, optind < argc ? argv[optind] : ".", REG_EXTENDED)) return usage(argv[0]);
    warm_up(first);

    int counts[3] = {0};
    for (size_t i = 0; i < case_count; i++) {
        if (regexec(&pattern, cases[i].name, 0, NULL, 0)) continue;
        if (lists)
            puts(cases[i].name);
        else
            counts[run(&cases[i])]++;
    }
    if (lists) return 0;
    if (counts[LEFT_OUT]) printf("%d left out\n", counts[LEFT_OUT]);
    printf("%d passed, %d failed\n", counts[PASSED], counts[FAILED]);
    return counts[FAILED] || !counts[PASSED];
}
