// Spends its CPU time, in milliseconds, in containers, strings and exceptions.
#include <ctime>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

__attribute__((noinline)) static void work(long milliseconds)
{
    while (std::clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) {
        std::map<std::string, int> counts;
        for (int i = 0; i < 500; i++)
            counts[std::to_string(i * i)] += std::stoi(std::to_string(i));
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
