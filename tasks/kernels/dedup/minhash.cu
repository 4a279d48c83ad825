// MinHash signatures from UTF-8, bit for bit those of minhash.py. minhash_cuda.py launches these kernels
// in order and defines the names in capitals. No header is included, so NVRTC needs no toolkit.
//
// Work is divided by size, not by text. A thread finds the words of SEGMENT bytes, and a block hashes TILE
// words, so a book is spread over many blocks and a block takes many short texts.
// Memory: 8 bytes a word, 16 a segment and 6 a lane of each text, besides the texts themselves.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define KIND_MASK ((1u << KIND_BITS) - 1)
#define CLASS_MASK ((1u << CLASS_BITS) - 1)

// The index of the last of the `count` ascending `starts` that is at most `place`. This skips empty ranges.
__device__ i64 owner(const i64* starts, i64 count, i64 place) {
    i64 low = 0, high = count;
    while (high - low > 1) {
        i64 middle = (low + high) / 2;
        if (starts[middle] <= place) low = middle; else high = middle;
    }
    return low;
}

__device__ bool continues(u8 byte) { return (byte & 0xC0) == 0x80; }

// The code point at `at`, which moves past it. Stays before `end` whatever the bytes are.
__device__ u32 decode(const u8* data, i64& at, i64 end, bool& malformed) {
    u32 lead = data[at++];
    if (lead < 0x80) return lead;
    int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    u32 code = lead & (0x3Fu >> more);
    for (; more && at < end && continues(data[at]); --more) code = code << 6 | (data[at++] & 0x3F);
    if (more || lead < 0xC0 || lead >= 0xF8 || code >= CODE_POINTS) {
        malformed = true;
        return 0;
    }
    return code;
}

// A character belongs to the segment that holds its first byte, and a word to that of its first character.
struct Segment {
    i64 text, at, stop, end;  // `end` is the text's
    u32 previous;  // the character before `at`, or 0

    __device__ Segment(const u8* data, const i64* offsets, const i64* first_segments, i64 texts, i64 number) {
        text = owner(first_segments, texts, number);
        i64 start = offsets[text];
        at = start + (number - first_segments[text]) * SEGMENT;
        end = offsets[text + 1];
        stop = at + SEGMENT < end ? at + SEGMENT : end;
        previous = 0;
        if (at == start) return;
        while (at < stop && continues(data[at])) ++at;
        i64 back = at - 1;
        while (back > start && back > at - 4 && continues(data[back])) --back;
        bool ignored;  // its own segment reports it
        previous = decode(data, back, end, ignored);
    }
};

// Follows the folded characters of one segment. With no `hashes` it only counts the words that start there.
struct Words {
    const u32 *folds, *expansions;
    u64* hashes;
    i64 count = 0;
    u64 word = 0;
    bool inside = false, open = false;  // in a word; in one that started in this segment

    __device__ Words(const u32* folds, const u32* expansions, u64* hashes, u32 previous)
        : folds(folds), expansions(expansions), hashes(hashes) {
        add(previous, false);
    }

    __device__ void add(u32 code, bool own) {
        u32 fold = folds[code];
        if ((fold & KIND_MASK) != SEVERAL) return add_fold(fold, own);
        for (const u32* part = expansions + (fold >> KIND_BITS); *part != END; ++part) add_fold(*part, own);
    }

    __device__ void add_fold(u32 fold, bool own) {
        u32 kind = fold & KIND_MASK;
        if (kind != LETTER) close();
        if (kind == GAP) return;
        if (!inside) {
            word = 0;
            inside = true;
            open = own;
            count += own;
        }
        word = (word + (fold >> KIND_BITS)) * BASE;
        if (kind == ALONE) close();
    }

    __device__ void close() {
        if (open && hashes) hashes[count - 1] = word;
        inside = open = false;
    }
};

// Whether two neighbours may compose or swap under NFKC. True wherever words.py would ask Python.
__device__ bool may_interact(u32 before, u32 context) {
    u32 first = context & CLASS_MASK;
    if (first && first < (before >> CLASS_BITS & CLASS_MASK)) return true;
    return context & JOINS && before & (TAKES | JOINS | CLASS_MASK);
}

// A thread for each segment. Sets `needs_cpu` for the texts that cannot be folded a character at a time.
extern "C" __global__ void count_words(
    const u8* data, const i64* offsets, const i64* first_segments, i64 texts,
    const u32* folds, const u32* expansions, const u32* contexts, i64* counts, u32* needs_cpu
) {
    i64 number = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (number >= first_segments[texts]) return;
    Segment segment(data, offsets, first_segments, texts, number);
    Words words(folds, expansions, nullptr, segment.previous);
    u32 before = contexts[segment.previous];
    bool unsupported = false;
    while (segment.at < segment.stop) {
        u32 code = decode(data, segment.at, segment.end, unsupported);
        u32 context = contexts[code];
        unsupported |= may_interact(before, context);
        before = context;
        words.add(code, true);
    }
    // The next segment would take a stray byte for the tail of this one's last character.
    unsupported |= segment.at < segment.end && continues(data[segment.at]);
    counts[number + 1] = words.count;
    if (unsupported) atomicOr(needs_cpu + segment.text, 1u);
}

// A thread for each segment, which reads on to the end of its last word.
extern "C" __global__ void hash_words(
    const u8* data, const i64* offsets, const i64* first_segments, i64 texts,
    const u32* folds, const u32* expansions, const i64* words_before, u64* hashes
) {
    i64 number = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (number >= first_segments[texts]) return;
    Segment segment(data, offsets, first_segments, texts, number);
    Words words(folds, expansions, hashes + words_before[number], segment.previous);
    bool ignored;
    while (segment.at < segment.stop || (words.open && segment.at < segment.end)) {
        bool own = segment.at < segment.stop;
        words.add(decode(data, segment.at, segment.end, ignored), own);
    }
    words.close();
}

// A block for each tile of words, and a thread for each lane.
extern "C" __global__ void lower_lanes(
    const u64* hashes, const i64* first_words, i64 texts, const u64* weights, const u32* multipliers, u32* lowest
) {
    __shared__ u32 shingles[TILE];
    i64 tile = (i64)blockIdx.x * TILE, total = first_words[texts];
    for (int place = threadIdx.x; place < TILE && tile + place + SHINGLE_WORDS <= total; place += HASHES) {
        u64 sum = 0;
        for (int word = 0; word < SHINGLE_WORDS; ++word) sum += hashes[tile + place + word] * weights[word];
        shingles[place] = (u32)((sum ^ sum >> 32) * 0xD6E8FEB86659FD93ull >> 32) | 1u;
    }
    __syncthreads();

    u32 multiplier = multipliers[threadIdx.x];
    for (i64 text = owner(first_words, texts, tile); text < texts && first_words[text] < tile + TILE; ++text) {
        i64 start = first_words[text] - tile, end = first_words[text + 1] - tile;
        if (end - start < MIN_WORDS) continue;
        i64 beyond = end - SHINGLE_WORDS + 1;  // later shingles run into the next text
        int stop = beyond < TILE ? (int)beyond : TILE;
        u32 least = 0xFFFFFFFFu;
        for (int place = start > 0 ? (int)start : 0; place < stop; ++place) {
            u32 product = shingles[place] * multiplier;
            least = product < least ? product : least;
        }
        atomicMin(lowest + text * HASHES + threadIdx.x, least);
    }
}

// A block for each text, and a thread for each lane.
extern "C" __global__ void store_lanes(const u32* lowest, const i64* first_words, u16* signatures) {
    i64 text = blockIdx.x, place = text * HASHES + threadIdx.x;
    u32 mixed = lowest[place] * 0x9E3779B1u;
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA6Bu >> 16;
    signatures[place] = first_words[text + 1] - first_words[text] < MIN_WORDS ? 0 : mixed ? mixed : 1;
}
