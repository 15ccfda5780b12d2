// Spends its CPU time, in milliseconds, in containers, regular expressions and exceptions.
#include <ctime>
#include <map>
#include <regex>
#include <stdexcept>
#include <string>
#include <thread>

__attribute__((noinline)) static void work(long milliseconds)
{
    const std::regex number("[1-3]+7");
    while (std::clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) {
        std::map<std::string, int> counts;
        for (int i = 0; i < 500; i++)
            counts[std::to_string(i * i)] += std::regex_search(std::to_string(i), number);
        try {
            counts.at("none");
        } catch (const std::out_of_range &) {
        }
    }
}

int main(int, char **argv)
{
    std::thread thread(work, std::stol(argv[1]));
    work(std::stol(argv[1]));
    thread.join();
}
