<?php
// The model test's small site, its random changes, and a plug-in that reads in its own ways and knows nothing of Forecourt.

add_shortcode('extras', function (array $settings): string {
    global $wpdb;
    $titles = fn (array $query): string => implode(', ', wp_list_pluck(get_posts($query + ['numberposts' => 2]), 'post_title'));
    switch ($settings[0]) {
        case 'rated':
            return $titles(['meta_key' => 'rating', 'orderby' => ['meta_value_num' => 'DESC', 'ID' => 'ASC']]);
        case 'discussed':
            return $titles(['orderby' => ['comment_count' => 'DESC', 'ID' => 'ASC']]);
        case 'sql':
            return implode(', ', $wpdb->get_col("SELECT p.post_title FROM $wpdb->posts p WHERE p.post_type = 'page' AND p.post_status = 'publish' ORDER BY p.menu_order, p.ID"));
        case 'raw':
            $post = get_post((int) get_option('featured'));
            return $post ? "$post->post_excerpt $post->comment_count " . get_post_meta($post->ID, 'rating', true) : '';
        case 'terms':
            return implode(', ', array_map(fn ($term) => "$term->name $term->count " . get_term_meta($term->term_id, 'colour', true), get_tags()));
        default:
            return get_option('motto') . wp_list_authors(['echo' => false, 'optioncount' => true]);
    }
});

add_action('wp_loaded', function (): void {
    if (isset($_POST['change'])) {
        mt_srand((int) $_POST['change']);
        wp_set_current_user(1);
        require_once ABSPATH . 'wp-admin/includes/admin.php';
        $changes = Model::changes();
        $name = array_rand($changes);
        $changes[$name]();
        wp_send_json(['change' => $name, 'pages' => Model::pages()]);
    }
});

final class Model
{
    private const WORDS = ['apple', 'birch', 'cedar', 'daisy', 'elder', 'fern'];

    public static function build(string $theme): void
    {
        mt_srand(1);
        wp_set_current_user(1);
        switch_theme($theme);
        delete_option('theme_switched');
        foreach (['posts_per_page' => 3, 'posts_per_rss' => 3, 'blog_public' => 1] as $name => $value) {
            update_option($name, $value);
        }
        $changes = self::changes();
        $first = ['add a user' => 1, 'add a term' => 5, 'add a post' => 8, 'add a page' => 4, 'comment' => 4, 'set a field' => 3];
        foreach ($first as $name => $count) {
            array_map($changes[$name], range(1, $count));
        }
        $blocks = [
            '[extras rated] [extras raw]', '[extras discussed] [extras terms]', '[extras sql] [extras authors]',
            '<!-- wp:latest-posts /--><!-- wp:archives {"showPostCounts":true} /--><!-- wp:categories {"showPostCounts":true} /-->',
            '<!-- wp:latest-comments /--><!-- wp:tag-cloud /--><!-- wp:calendar {"month":2,"year":2020} /-->',
            '<!-- wp:latest-posts {"displayPostContent":true,"displayPostContentRadio":"full_post","postsToShow":2} /-->',
        ];
        register_post_type('extra');
        foreach ($blocks as $number => $content) {
            wp_insert_post(['post_type' => 'extra', 'post_name' => "n$number", 'post_content' => $content, 'post_status' => 'publish']);
        }
        // A sidebar with lists would have most changes purge every page, and so hide what is missed.
        update_option('sidebars_widgets', ['array_version' => 3]);
        set_theme_mod('nav_menu_locations', ['primary' => wp_create_nav_menu('Main')]);
        array_map($changes['add to the menu'], [1, 2]);
        open_shop(3);
    }

    /** @return string[] */
    public static function pages(): array
    {
        $pages = [
            '/', '/page/2/', '/feed/', '/comments/feed/', '/?s=apple', '/?s=cedar', '/2020/', '/2020/02/', '/shop/', '/shop/?popular',
            '/wp-sitemap.xml', '/wp-sitemap-posts-post-1.xml', '/wp-sitemap-posts-page-1.xml', '/wp-sitemap-users-1.xml',
            '/wp-sitemap-taxonomies-category-1.xml', '/apple/', '/birch', '/category/apple/', '/tag/birch/',
        ];
        foreach (['posts?per_page=2', 'pages', 'categories', 'tags', 'comments', 'users', 'search?search=fern', 'categories/1'] as $route) {
            $pages[] = "/wp-json/wp/v2/$route";
        }
        array_push($pages, ...array_map(fn (int $number): string => "/extra/n$number/", range(0, 5)));
        foreach ([self::post('post'), self::post('post'), self::post('page'), self::post('product')] as $id) {
            array_push($pages, get_permalink($id), get_permalink($id), "/?p=$id");
        }
        $id = self::post('post');
        array_push($pages, get_post_comments_feed_link($id), "/wp-json/wp/v2/posts/$id?_embed", get_author_posts_url(self::user()));
        foreach (['category', 'post_tag'] as $taxonomy) {
            array_push($pages, get_term_link(self::term($taxonomy)), get_term_feed_link(self::term($taxonomy), $taxonomy));
        }
        return array_values(array_map('wp_make_link_relative', array_filter($pages, fn ($page): bool => is_string($page) && $page !== '')));
    }

    /** @return array<string, callable> */
    public static function changes(): array
    {
        return self::changesToPosts() + self::changesToComments() + self::changesToTerms() + self::changesToTheSite();
    }

    private static function changesToPosts(): array
    {
        global $wpdb;
        $edit = fn (array $fields, ?string $type = null) => ($id = self::post($type)) && wp_update_post(['ID' => $id] + $fields);
        $add = fn (string $type, string $status) => wp_insert_post([
            'post_type' => $type, 'post_status' => $status, 'post_title' => self::word(), 'post_content' => self::text(),
            'post_author' => self::user(), 'post_category' => [self::term('category')], 'tags_input' => [self::word()],
        ] + self::date());
        return [
            'add a post' => fn () => $add('post', 'publish'),
            'add a page' => fn () => $add('page', 'publish'),
            'add a draft' => fn () => $add(self::oneOf(['post', 'page']), 'draft'),
            'edit a text' => fn () => $edit(['post_content' => self::text()]),
            'edit an excerpt' => fn () => $edit(['post_excerpt' => self::text()]),
            'edit a title' => fn () => $edit(['post_title' => self::text()]),
            'publish' => fn () => array_map(fn ($id) => wp_update_post(['ID' => $id, 'post_status' => 'publish']), array_slice(self::hidden(), 0, 2)),
            'retract' => fn () => $edit(['post_status' => self::oneOf(['draft', 'pending'])]),
            'make private' => fn () => $edit(['post_status' => 'private']),
            'set a password' => fn () => $edit(['post_password' => self::oneOf(['', '', 'secret'])]),
            'rename' => fn () => $edit(['post_name' => self::word()]),
            'move a page' => fn () => $edit(['post_parent' => self::oneOf([0, self::post('page')])], 'page'),
            'reorder a page' => fn () => $edit(['menu_order' => mt_rand(0, 5)], 'page'),
            'change a date' => fn () => $edit(self::date(), 'post'),
            'schedule' => fn () => $edit(['post_status' => 'future', 'post_date' => '2099-01-01 00:00:00', 'post_date_gmt' => '2099-01-01 00:00:00'], 'post'),
            'publish on schedule' => function () use ($wpdb): void {
                foreach ($wpdb->get_col("SELECT ID FROM $wpdb->posts WHERE post_status = 'future'") as $id) {
                    $wpdb->update($wpdb->posts, array_diff_key(self::date(), ['edit_date' => 1]), ['ID' => $id]);
                    clean_post_cache($id);
                    check_and_publish_future_post($id);
                }
            },
            'change an author' => fn () => $edit(['post_author' => self::user()]),
            'close comments' => fn () => $edit(['comment_status' => self::oneOf(['open', 'open', 'closed'])], 'post'),
            'stick' => fn () => self::oneOf(['stick_post', 'unstick_post'])(self::post('post')),
            'trash' => fn () => wp_trash_post(self::post()),
            'delete' => fn () => wp_delete_post(self::post(), true),
            'set a field' => fn () => update_post_meta(self::post('post'), 'rating', mt_rand(1, 99)),
            'delete a field' => fn () => delete_post_meta(self::post('post'), 'rating'),
            'edit by SQL' => function () use ($wpdb): void {
                $wpdb->query($wpdb->prepare("UPDATE $wpdb->posts SET post_title = %s WHERE ID = %d", self::text(), $id = self::post()));
                clean_post_cache($id);
            },
            'order' => fn () => place_order(self::post('product')),
        ];
    }

    private static function changesToComments(): array
    {
        global $wpdb;
        $any = fn (): int => self::pick("SELECT comment_ID FROM $wpdb->comments WHERE comment_type = 'comment'");
        $add = fn (int $post, int $parent, int $isApproved) => $post && wp_insert_comment([
            'comment_post_ID' => $post, 'comment_parent' => $parent, 'comment_approved' => $isApproved, 'comment_author' => self::word(),
            'comment_content' => self::text(), 'user_id' => self::oneOf([0, self::user()]), 'comment_date' => self::date()['post_date'],
        ]);
        return [
            'comment' => fn () => $add(self::post('post'), 0, 1),
            'comment for moderation' => fn () => $add(self::post('post'), 0, 0),
            'reply' => fn () => ($id = $any()) && $add((int) get_comment($id)->comment_post_ID, $id, 1),
            'moderate' => fn () => ($id = $any()) && wp_set_comment_status($id, self::oneOf(['approve', 'approve', 'hold', 'spam'])),
            'edit a comment' => fn () => wp_update_comment(['comment_ID' => $any(), 'comment_content' => self::text()]),
            'delete a comment' => fn () => wp_delete_comment($any(), true),
        ];
    }

    private static function changesToTerms(): array
    {
        $taxonomy = fn (): string => self::oneOf(['category', 'post_tag']);
        $edit = fn (string $taxonomy, array $fields) => wp_update_term(self::term($taxonomy), $taxonomy, $fields);
        return [
            'add a term' => fn () => wp_insert_term(self::word(), self::oneOf(['category', $taxonomy()])),
            'edit a term' => fn () => $edit($taxonomy(), [self::oneOf(['name', 'description']) => self::text()]),
            'rename a term' => fn () => $edit($taxonomy(), ['slug' => self::word()]),
            'move a category' => fn () => $edit('category', ['parent' => self::oneOf([0, self::term('category')])]),
            'delete a term' => fn () => wp_delete_term(self::term($name = $taxonomy()), $name),
            'set terms' => fn () => wp_set_object_terms(self::post('post'), [self::term($name = $taxonomy()), self::term($name)], $name),
            'set a field of a term' => fn () => update_term_meta(self::term('post_tag'), 'colour', self::word()),
        ];
    }

    private static function changesToTheSite(): array
    {
        $menu = fn (): int => wp_get_nav_menu_object('Main')->term_id;
        $settings = [
            'blogname' => self::WORDS, 'motto' => self::WORDS, 'date_format' => ['Y-m-d', 'j F Y'], 'posts_per_page' => [2, 3, 4],
            'posts_per_rss' => [2, 3], 'rss_use_excerpt' => [0, 1], 'thread_comments' => [0, 1], 'comment_order' => ['asc', 'desc'],
        ];
        return [
            'add a user' => fn () => wp_insert_user(['user_login' => self::word(), 'user_pass' => 'x', 'role' => 'author']),
            'edit a user' => fn () => wp_update_user(['ID' => self::user(), self::oneOf(['display_name', 'description', 'user_nicename']) => self::word()]),
            'delete a user' => fn () => ($id = self::user()) > 1 && wp_delete_user($id, 1),
            'add to the menu' => fn () => wp_update_nav_menu_item($menu(), 0, ['menu-item-status' => 'publish'] + self::oneOf([
                ['menu-item-type' => 'post_type', 'menu-item-object' => 'page', 'menu-item-object-id' => self::post('page')],
                ['menu-item-type' => 'taxonomy', 'menu-item-object' => 'category', 'menu-item-object-id' => self::term('category')],
            ])),
            'edit the menu' => fn () => ($id = self::post('nav_menu_item')) && wp_update_post(['ID' => $id, 'menu_order' => mt_rand(1, 999), 'post_excerpt' => self::word()]),
            'remove from the menu' => fn () => wp_delete_post(self::post('nav_menu_item'), true),
            'change a setting' => fn () => update_option($name = array_rand($settings), self::oneOf($settings[$name])),
            'feature a post' => fn () => update_option('featured', self::post('post')),
            'edit a template' => fn () => self::replaceTemplate(...self::oneOf([
                ['wp_template_part', 'footer', ''],
                ['wp_template', 'single', '<!-- wp:post-title /--><!-- wp:post-navigation-link {"showTitle":true} /--><!-- wp:post-content /-->'],
            ])),
        ];
    }

    /** Saves a template of the theme's, as the site editor does, or goes back to the theme's own. */
    private static function replaceTemplate(string $type, string $name, string $content): void
    {
        if ($id = self::post($type)) {
            wp_delete_post($id, true);
            return;
        }
        $id = wp_insert_post(['post_type' => $type, 'post_name' => $name, 'post_status' => 'publish', 'post_content' => $content . self::text()]);
        wp_set_object_terms($id, get_stylesheet(), 'wp_theme');
    }

    private static function post(?string $type = null): int
    {
        $type ??= self::oneOf(['post', 'post', 'page']);
        return self::pick("SELECT ID FROM wp_posts WHERE post_type = '$type' AND post_status != 'trash'");
    }

    /** @return string[] */
    private static function hidden(): array
    {
        return $GLOBALS['wpdb']->get_col("SELECT ID FROM wp_posts WHERE post_status IN ('draft', 'pending', 'private', 'trash') ORDER BY ID");
    }

    private static function term(string $taxonomy): int
    {
        return self::pick("SELECT term_id FROM wp_term_taxonomy WHERE taxonomy = '$taxonomy'");
    }

    private static function user(): int
    {
        return self::pick('SELECT ID FROM wp_users');
    }

    private static function pick(string $query): int
    {
        return (int) self::oneOf($GLOBALS['wpdb']->get_col("$query ORDER BY 1") ?: [0]);
    }

    private static function date(): array
    {
        $date = gmdate('Y-m-d H:i:s', mt_rand(strtotime('2019-12-01'), strtotime('2020-04-01')));
        return ['post_date' => $date, 'post_date_gmt' => $date, 'edit_date' => true];
    }

    private static function text(): string
    {
        return self::word() . ' ' . mt_rand(1, 9999);
    }

    private static function word(): string
    {
        return self::oneOf(self::WORDS);
    }

    private static function oneOf(array $choices)
    {
        return $choices[mt_rand(0, count($choices) - 1)];
    }
}

add_action('init', fn () => register_post_type('extra', ['public' => true, 'exclude_from_search' => true]));
