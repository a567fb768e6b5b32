<?php

namespace Forecourt;

/** What one render has read, and the response headers that say so. */
final class Dependencies
{
    /** How much of a post or a term was used. Each level includes those before it. */
    public const UNUSED = 0;
    /** What a link shows: all but the post's text. */
    public const LINK = 1;
    /** All but the number of a post's comments, or of a term's posts. */
    public const BODY = 2;
    public const ALL = 3;

    /** A page that used more posts of one type, or more of another kind of thing, depends on all of them. */
    private const MAX_OF_A_KIND = 100;
    /** The same for links and menu items, which are usually on every page. */
    private const MAX_LINKS = 24;
    private const MAX_TAGS = 1000;
    private const MAX_DESCRIPTION_BYTES = 250;
    private const MAX_DESCRIBED_OF_A_KIND = 8;

    /** @var array<string, array<int, int>> The level of each post, by table prefix and ID. */
    public array $posts = [];
    /** @var array<string, array<int, int>> The same for terms. */
    public array $terms = [];
    /** @var array<string, array<int, true>> The posts whose custom fields were read. */
    public array $postMeta = [];
    /** @var array<string, array<string, true>> */
    public array $options = [];
    /** Whether the posts that seemed to be only linked to were shown in full after all. */
    public bool $linksShowBodies = false;

    /** @var array<string, true> */
    private array $names = [];
    /** @var array<string, array<string, true>> Names, under the one name that can stand for them all. */
    private array $groups = [];
    /** @var array<string, int> */
    private array $groupLimits = [];
    /** @var array<string, array<string, true>> For `explain`: things, by their kind. */
    private array $described = [];
    private ?string $fallback = null;
    private ?int $maxAge = null;

    public function add(string $name): void
    {
        $this->names[$name] = true;
    }

    /** Adds a name, or `$wider` in its place if the page ends up with too many like it. */
    public function addOneOf(string $wider, string $name, int $limit = self::MAX_OF_A_KIND): void
    {
        $this->groups[$wider][$name] = true;
        $this->groupLimits[$wider] = $limit;
    }

    public function addPost(string $prefix, int $id, int $level): void
    {
        if ($level > ($this->posts[$prefix][$id] ?? self::UNUSED)) {
            $this->posts[$prefix][$id] = $level;
        }
    }

    public function addTerm(string $prefix, int $id, int $level): void
    {
        if ($level > ($this->terms[$prefix][$id] ?? self::UNUSED)) {
            $this->terms[$prefix][$id] = $level;
        }
    }

    public function addCommentsOn(string $prefix, int $post): void
    {
        $this->addOneOf("$prefix comments", "$prefix comments on $post");
        $this->describe('comments on', (string) $post);
    }

    public function describe(string $kind, string $thing): void
    {
        $this->described[$kind][$thing] = true;
    }

    /** Makes the page depend on every change. */
    public function fallBack(string $reason): void
    {
        $this->fallback ??= $reason;
    }

    public function limitAge(int $seconds): void
    {
        $this->maxAge = min($this->maxAge ?? $seconds, $seconds);
    }

    /** @return string[] Header lines. */
    public function headers(): array
    {
        $names = $this->fallback === null ? $this->allNames() : [];
        if (count($names) > self::MAX_TAGS) {
            $this->fallBack('the page read too many things');
        }
        $lines = $this->maxAge === null ? [] : ["Forecourt-Max-Age: $this->maxAge"];
        if ($this->fallback !== null) {
            $lines[] = 'Forecourt-Fallback: ' . Control::phrase($this->fallback);
            $lines[] = 'Forecourt-Depends: the whole site';
            $names = [];
            foreach (array_keys($this->options + $this->posts + [Table::currentPrefix() => []]) as $prefix) {
                array_push($names, ...self::wholeSite((string) $prefix));
            }
        } else {
            $lines[] = 'Forecourt-Depends: ' . $this->description();
        }
        $lines[] = self::tagHeader($names);
        return $lines;
    }

    /** @return string[] The names for a page of which nothing is known but its site. */
    public static function wholeSite(string $prefix): array
    {
        return [Tags::network(), Tags::site($prefix), Tags::anyChange($prefix), Tags::anySharedChange()];
    }

    /** @param string[] $names */
    public static function tagHeader(array $names): string
    {
        return 'Surrogate-Key: ' . implode(' ', array_unique(array_map([Tags::class, 'of'], $names)));
    }

    /** @return string[] */
    private function allNames(): array
    {
        foreach (array_keys($this->posts + $this->postMeta) as $prefix) {
            $this->namePosts((string) $prefix);
        }
        foreach ($this->terms as $prefix => $levels) {
            foreach ($levels as $id => $level) {
                $this->addOneOf("$prefix taxonomy *", "$prefix term $id");
                $this->describe('terms', (string) $id);
                if ($level === self::ALL) {
                    $this->addOneOf("$prefix counts *", "$prefix count of $id", self::MAX_LINKS);
                }
            }
        }
        foreach ($this->options as $prefix => $options) {
            foreach (preg_grep(Bookkeeping::NAMES, array_keys($options), PREG_GREP_INVERT) as $option) {
                $this->add(Tags::option((string) $prefix, (string) $option));
            }
            $this->describe('settings:', count($options) . ' options');
        }
        foreach ($this->groups as $wider => $members) {
            $isWidened = isset($this->names[$wider]) || count($members) > $this->groupLimits[$wider];
            $this->names += $isWidened ? [$wider => true] : $members;
        }
        $names = array_keys($this->names);
        foreach (array_unique(preg_replace('/ .*/s', '', $names)) as $prefix) {
            // Names of what a network shares start with the main site's prefix, and do not tie a page to that site.
            if ($prefix !== Table::basePrefix() || isset($this->options[$prefix]) || isset($this->posts[$prefix])) {
                array_push($names, Tags::site($prefix), "$prefix settings");
            }
        }
        return array_merge($names, [Tags::network(), Tags::site(Table::currentPrefix())]);
    }

    private function namePosts(string $prefix): void
    {
        $levels = $this->posts[$prefix] ?? [];
        $withMeta = $this->postMeta[$prefix] ?? [];
        $ids = array_keys($levels + $withMeta);
        $mayBeWidened = count($ids) > self::MAX_LINKS && $prefix === Table::currentPrefix();
        $rows = $mayBeWidened ? wp_cache_get_multiple($ids, 'posts') : [];
        foreach ($ids as $id) {
            $level = $levels[$id] ?? self::UNUSED;
            $type = $rows[$id]->post_type ?? '*';
            $isPublic = $type !== '*' && PostLists::arePublic([$rows[$id]->post_status]);
            $wider = fn (string $detail): string => PostLists::name($prefix, $isPublic, "type $type", $detail);
            if ($level >= self::BODY || $this->linksShowBodies || $type === 'nav_menu_item') {
                $limit = $type === 'nav_menu_item' ? 0 : self::MAX_OF_A_KIND;
                $this->addOneOf($wider('anything'), "$prefix post $id", $limit);
                $this->describe('posts', (string) $id);
            } else {
                if ($level === self::LINK) {
                    $this->addOneOf($wider('link'), "$prefix link $id", self::MAX_LINKS);
                    $this->describe('links to', (string) $id);
                }
                if (isset($withMeta[$id])) {
                    $this->addOneOf($wider('meta'), "$prefix meta $id", self::MAX_LINKS);
                    $this->describe('fields of', (string) $id);
                }
            }
            if ($level === self::ALL) {
                $this->addOneOf("$prefix comments", "$prefix comments on $id");
            }
        }
    }

    private function description(): string
    {
        $phrases = [];
        $room = self::MAX_DESCRIPTION_BYTES;
        foreach ($this->described as $kind => $things) {
            $more = count($things) - self::MAX_DESCRIBED_OF_A_KIND;
            $shown = implode(' ', array_slice(array_keys($things), 0, self::MAX_DESCRIBED_OF_A_KIND));
            $phrase = Control::phrase("$kind $shown" . ($more > 0 ? " and $more more" : ''));
            if (strlen($phrase) < $room) {
                $phrases[] = $phrase;
                $room -= strlen($phrase) + 1;
            }
        }
        return implode(',', $phrases);
    }
}
